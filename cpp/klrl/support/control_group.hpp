// The limits that Linux's control groups put on this process: Docker's, Slurm's or systemd's.
#pragma once

#include <limits>
#include <string>

namespace klrl {

struct GroupLimits {
  double memory = std::numeric_limits<double>::infinity();  // bytes
  double cpus = std::numeric_limits<double>::infinity();    // the quota, which may be a fraction
};

// The tightest limits of the process's groups and their ancestors, in versions 1 and 2.
// /proc and /sys are looked for under `root`. Other systems lack the files, and so have no limits.
GroupLimits control_group_limits(const std::string& root = "");

}  // namespace klrl
