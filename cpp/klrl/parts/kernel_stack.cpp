#include "klrl/parts/kernel_stack.hpp"

#include "klrl/linalg/dense.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {

KernelStack::KernelStack(std::vector<KernelFunction> parts, Matrix mixing)
    : parts_(std::move(parts)), mixing_(std::move(mixing)) {
  require(!parts_.empty(), "a stack needs a function");
  for (const KernelFunction& part : parts_) {
    require(part.dimension() == dimension(), "a stack's functions must have the same inputs");
    size_ += part.size();
    stacked_ += part.outputs();
  }
  require(mixing_.size() == 0 || mixing_.rows() == stacked_,
          "mixing needs a row for each output of the functions");
}

Matrix KernelStack::values(ConstMatrixRef x) const {
  require_memory(8.0 * x.rows() * (stacked_ + outputs()), "the functions' values");
  Matrix stacked(x.rows(), stacked_);
  Index first = 0;
  for (const KernelFunction& part : parts_) {
    stacked.middleCols(first, part.outputs()) = part.values(x);
    first += part.outputs();
  }
  return mixing_.size() > 0 ? product(stacked, mixing_) : stacked;
}

Matrix KernelStack::pull_back(ConstMatrixRef x, ConstMatrixRef cotangents) const {
  require(cotangents.rows() == x.rows() && cotangents.cols() == outputs(),
          "there must be a cotangent for each point and output");
  const Matrix stacked =
      mixing_.size() > 0 ? product(cotangents, mixing_, Product::kABt) : Matrix(cotangents);
  Matrix by_x = Matrix::Zero(x.rows(), dimension());
  Index first = 0;
  for (const KernelFunction& part : parts_) {
    by_x += part.pull_back(x, Matrix(stacked.middleCols(first, part.outputs())));
    first += part.outputs();
  }
  return by_x;
}

}  // namespace klrl
