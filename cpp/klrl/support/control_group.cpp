#include "klrl/support/control_group.hpp"

#include <algorithm>
#include <fstream>
#include <sstream>
#include <vector>

namespace klrl {
namespace {

struct GroupMount {
  std::string controllers;  // separated by commas; empty in version 2
  std::string top;          // the group that appears at `directory`; empty for the root group
  std::string directory;
};

bool lists_controller(const std::string& controllers, const std::string& name) {
  return ("," + controllers + ",").find("," + name + ",") != std::string::npos;
}

// The usual places, and those that the kernel lists.
std::vector<GroupMount> group_mounts(const std::string& root) {
  std::vector<GroupMount> mounts{{"", "", "/sys/fs/cgroup"},
                                 {"memory", "", "/sys/fs/cgroup/memory"},
                                 {"cpu", "", "/sys/fs/cgroup/cpu"}};
  std::ifstream file(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(file, line);) {
    // id parent device top directory options [tags] - type source options
    std::istringstream fields(line);
    std::string word, top, directory, type, options;
    fields >> word >> word >> word >> top >> directory;
    while (fields >> word && word != "-") {
    }
    fields >> type >> word >> options;
    if (type == "cgroup" || type == "cgroup2") {
      mounts.push_back({type == "cgroup" ? options : "", top == "/" ? "" : top, directory});
    }
  }
  return mounts;
}

// Where there is no limit, a file is missing or holds "max" or −1.
void tighten_limits(GroupLimits& limits, const std::string& directory) {
  for (const char* name : {"/memory.max", "/memory.limit_in_bytes"}) {
    if (double bytes; std::ifstream(directory + name) >> bytes && bytes > 0) {
      limits.memory = std::min(limits.memory, bytes);
    }
  }
  double quota = 0, period = 0;
  if (!(std::ifstream(directory + "/cpu.max") >> quota >> period)) {
    std::ifstream(directory + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(directory + "/cpu.cfs_period_us") >> period;
  }
  if (quota > 0 && period > 0) limits.cpus = std::min(limits.cpus, quota / period);
}

}  // namespace

GroupLimits control_group_limits(const std::string& root) {
  GroupLimits limits;
  const std::vector<GroupMount> mounts = group_mounts(root);
  for (const GroupMount& mount : mounts) tighten_limits(limits, root + mount.directory);

  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(file, id, ':') &&
                                           std::getline(file, controllers, ':') &&
                                           std::getline(file, group);) {
    for (const GroupMount& mount : mounts) {
      const auto in_both = [&](const char* name) {
        return lists_controller(controllers, name) && lists_controller(mount.controllers, name);
      };
      const bool unified = controllers.empty() && mount.controllers.empty();
      if (!(unified || in_both("memory") || in_both("cpu"))) continue;
      if (!group.starts_with(mount.top + "/")) continue;
      for (std::string path = group.substr(mount.top.size()); path.size() > 1;
           path.erase(path.rfind('/'))) {
        tighten_limits(limits, root + mount.directory + path);
      }
    }
  }
  return limits;
}

}  // namespace klrl
