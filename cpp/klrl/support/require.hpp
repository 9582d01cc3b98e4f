// Argument checks. A failure reaches Python as a ValueError.
#pragma once

#include <sstream>
#include <stdexcept>

namespace klrl {

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::invalid_argument(message.str());
}

// The parts are joined into a message only on failure.
template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) [[unlikely]] {
    refuse(parts...);
  }
}

}  // namespace klrl
