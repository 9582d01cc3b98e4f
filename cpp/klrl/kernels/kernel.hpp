// A kernel: an immutable tree of sums and products over the basic kinds.
#pragma once

#include <memory>

#include "klrl/support/state.hpp"

namespace klrl {

class Kernel {
 public:
  // With r = |(x − y)/ℓ|, each basic kind is `variance` times:
  enum class Kind {
    kRbf,         // exp(−r²/2)
    kMatern12,    // exp(−r)
    kMatern32,    // (1 + s)·exp(−s), s = √3·r
    kMatern52,    // (1 + s + s²/3)·exp(−s), s = √5·r
    kPolynomial,  // (x·y + offset)^degree, which covers linear and constant kernels
    kDelta,       // 1 if x = y, else 0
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

  // k(x, x).
  template <class T>
  double self(const T* x, Index dimension) const;

  // This stationary kernel on points [u, |u|²/2], where u = (x − centre)/ℓ is scaled so that
  // |u − v|²/2 is z² for Matérn's exp(−s) = 2⁻ᶻ, and z for the RBF's 2⁻ᶻ. It has no state.
  Kernel expanded() const;

  struct Node {
    Kind kind;
    double variance = 1, offset = 0;
    Index degree = 0;
    bool expanded = false;
    Vector inverse_length;  // 1/ℓ: one value, or one per column read
    Indices dims;           // the columns read; empty for all
    std::vector<Kernel> operands;
    State state;
  };
  const Node& node() const { return *node_; }

 private:
  Kernel(const State& state, int depth);
  explicit Kernel(std::shared_ptr<const Node> node) : node_(std::move(node)) {}

  std::shared_ptr<const Node> node_;
};

}  // namespace klrl
