#include "klrl/support/memory.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <iomanip>
#include <sstream>

#include "klrl/support/control_group.hpp"

namespace klrl {
namespace {

constexpr double kAlwaysFitsBytes = 64e6;  // spares small requests the system calls

// Reading the group's files takes about 0.4 ms, so the answer is kept for a second.
double group_limit() {
  using Clock = std::chrono::steady_clock;
  static std::atomic<double> limit;
  static std::atomic<Clock::time_point> expiry{Clock::time_point::min()};
  if (const auto now = Clock::now(); now >= expiry.load()) {
    limit = control_group_limits().memory;
    expiry = now + std::chrono::seconds(1);
  }
  return limit;
}

double memory_limit() {
  double limit = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGE_SIZE);
  if (rlimit address_space; getrlimit(RLIMIT_AS, &address_space) == 0) {
    limit = std::min(limit, static_cast<double>(address_space.rlim_cur));
  }
  return std::min(limit, group_limit());
}

}  // namespace

bool fits_in_memory(double bytes) { return bytes < kAlwaysFitsBytes || bytes <= memory_limit(); }

void require_memory(double bytes, std::string_view what) {
  if (fits_in_memory(bytes)) return;
  std::ostringstream message;
  message << std::fixed << std::setprecision(1) << what << " would need " << bytes / 1e9
          << " GB, and this process may use " << memory_limit() / 1e9 << " GB";
  throw TooLarge(message.str());
}

}  // namespace klrl
