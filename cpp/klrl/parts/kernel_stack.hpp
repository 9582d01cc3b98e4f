// Functions of the same inputs, each with its own metric and points: f(x) = [f₁(x), f₂(x),
// …]·mixing.
#pragma once

#include "klrl/parts/kernel_function.hpp"

namespace klrl {

class KernelStack {
 public:
  // `mixing` has a row for each output of the parts. If it is empty, their outputs stand as they
  // are.
  explicit KernelStack(std::vector<KernelFunction> parts, Matrix mixing = {});

  Index size() const { return size_; }  // of all the parts
  Index dimension() const { return parts_[0].dimension(); }
  Index outputs() const { return mixing_.size() > 0 ? mixing_.cols() : stacked_; }

  // As KernelFunction's.
  Matrix values(ConstMatrixRef x) const;
  Matrix pull_back(ConstMatrixRef x, ConstMatrixRef cotangents) const;

 private:
  std::vector<KernelFunction> parts_;
  Matrix mixing_;
  Index size_ = 0, stacked_ = 0;
};

}  // namespace klrl
