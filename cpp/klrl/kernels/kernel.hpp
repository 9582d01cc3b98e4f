// A kernel: an immutable tree of sums and products over the basic kinds.
#pragma once

#include <memory>

#include "klrl/support/state.hpp"

namespace klrl {

class Formula;

class Kernel {
 public:
  // The basic kernels are defined in kinds.cpp.
  enum class Kind {
    kStationary,  // k(x, x) is the variance
    kPolynomial,  // which covers linear and constant kernels
    kCustom,
    kSum,
    kProduct,
  };

  static constexpr int kMaxDepth = 64;  // evaluation keeps a tile on the stack at each level

  // The entries are those of docs/file-format.md.
  explicit Kernel(const State& state) : Kernel(state, 1) {}
  const State& state() const { return node_->state; }

  // `length_scale` holds one value, or one per column.
  static Kernel rbf(const Vector& length_scale, double variance = 1);

  // Throws unless the kernel can read points of this many columns.
  void require_dimension(Index dimension) const;

  // The parameters that have derivatives. They come part by part, from left to right: a part's
  // length scales, its variance, and then its own, such as a period.
  Index parameter_count() const { return node_->parameter_count; }

  // Whether any part is of this kind.
  bool holds(Kind kind) const;

  // Whether it is variance·x·y, on all the columns.
  bool is_linear() const { return node_->linear && node_->dims.empty(); }

  // Whether it is a sum of two, one of which is that.
  bool has_linear_term() const {
    return node_->kind == Kind::kSum &&
           (node_->operands[0].is_linear() || node_->operands[1].is_linear());
  }

  // k(x, x).
  template <class T>
  double self(const T* x, Index dimension) const;

  // This RBF or Matérn kernel in the form that preparation.hpp uses. It reads points [u, |u|²/2],
  // where u is (x − centre)/ℓ times a constant. With q = |u − v|²/2, the exponential is then 2^−q
  // for the RBF and 2^−√q for Matérn. It has no state.
  Kernel expanded() const;

  struct Node {
    Kind kind;
    std::shared_ptr<const Formula> formula;  // of a basic kernel
    double variance = 1;
    double nu = 0;      // a Matérn kernel's order, which is ∞ for the RBF
    double period = 0;  // of a periodic kernel
    Index parameter_count = 0;
    bool linear = false, expanded = false;
    Vector inverse_length;  // 1/ℓ: one value, or one per column read
    Indices dims;           // the columns read; empty for all
    std::vector<Kernel> operands;
    State state;

    Index columns_read(Index dimension) const {
      return dims.empty() ? dimension : std::ssize(dims);
    }
    Index column(Index k) const { return dims.empty() ? k : dims[k]; }
    double inverse_length_of(Index k) const {
      return inverse_length[inverse_length.size() > 1 ? k : 0];
    }
  };
  const Node& node() const { return *node_; }

  // A form of some kernel for the core's own use. It need have no state.
  explicit Kernel(std::shared_ptr<const Node> node) : node_(std::move(node)) {}

 private:
  Kernel(const State& state, int depth);

  std::shared_ptr<const Node> node_;
};

}  // namespace klrl
