// A sum whose rounding does not grow with the number of terms, by Neumaier's method. A long double
// would not do: on Apple's ARM it is only a double.
#pragma once

#include <cmath>

namespace klrl {

class CompensatedSum {
 public:
  void operator+=(double term) {
    const double next = sum_ + term;
    lost_ += std::abs(sum_) >= std::abs(term) ? (sum_ - next) + term : (term - next) + sum_;
    sum_ = next;
  }
  double value() const { return std::isfinite(sum_) ? sum_ + lost_ : sum_; }

 private:
  double sum_ = 0, lost_ = 0;
};

}  // namespace klrl
