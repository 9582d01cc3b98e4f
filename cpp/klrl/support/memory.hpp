// Refuses a request that cannot fit before any of it is allocated.
#pragma once

#include <new>
#include <string>
#include <string_view>
#include <utility>

namespace klrl {

// Reaches Python as a MemoryError.
class TooLarge : public std::bad_alloc {
 public:
  explicit TooLarge(std::string message) : message_(std::move(message)) {}
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

// Whether `bytes` is within the machine's memory, the control group's limit and the address
// space's.
bool fits_in_memory(double bytes);

// Throws TooLarge, naming `what` and its size, unless it fits.
void require_memory(double bytes, std::string_view what);

}  // namespace klrl
