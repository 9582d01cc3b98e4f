#include "klrl/kernels/kernel.hpp"

#include <cmath>
#include <limits>

#include "klrl/support/require.hpp"

namespace klrl {
namespace {

Kernel::Kind matern_kind(double nu) {
  if (nu == 0.5) return Kernel::Kind::kMatern12;
  if (nu == 1.5) return Kernel::Kind::kMatern32;
  require(nu == 2.5, "nu must be 0.5, 1.5 or 2.5, got ", nu);
  return Kernel::Kind::kMatern52;
}

Vector inverse_lengths(const State& state) {
  const Vector& lengths = state.vector("length_scale");
  require(lengths.size() > 0 && (lengths.array() > 0).all(), "length_scale must be positive");
  return lengths.cwiseInverse().cwiseMin(std::numeric_limits<double>::max());
}

void read_basic_kernel(const State& state, Kernel::Node& node) {
  const std::string& kind = state.text("kind");
  if (kind == "rbf" || kind == "matern") {
    node.kind = kind == "rbf" ? Kernel::Kind::kRbf : matern_kind(state.real("nu"));
    node.inverse_length = inverse_lengths(state);
  } else if (kind == "polynomial") {
    node.kind = Kernel::Kind::kPolynomial;
    node.degree = state.count("degree");
    node.offset = state.real("offset");
  } else if (kind == "linear" || kind == "constant") {
    node.kind = Kernel::Kind::kPolynomial;
    node.degree = kind == "linear";
  } else {
    require(kind == "delta", "'", kind, "' is not a kind of kernel");
    node.kind = Kernel::Kind::kDelta;
  }
  node.variance = state.real("variance");
  require(node.variance > 0, "variance must be positive");
  if (state.has("dims")) node.dims = state.indices("dims");
}

}  // namespace

Kernel::Kernel(const State& state, int depth) {
  require(depth <= kMaxDepth, "a kernel may nest at most ", kMaxDepth, " sums and products");
  auto node = std::make_shared<Node>();
  node->state = state;
  if (const std::string& kind = state.text("kind"); kind == "sum" || kind == "product") {
    node->kind = kind == "sum" ? Kind::kSum : Kind::kProduct;
    node->operands = {Kernel(state.child("k1"), depth + 1), Kernel(state.child("k2"), depth + 1)};
  } else {
    read_basic_kernel(state, *node);
  }
  node_ = std::move(node);
}

Kernel Kernel::rbf(const Vector& length_scale, double variance) {
  return Kernel(
      State().set("kind", "rbf").set("length_scale", length_scale).set("variance", variance));
}

Kernel Kernel::expanded() const {
  auto node = std::make_shared<Node>();
  node->kind = node_->kind;
  node->variance = node_->variance;
  node->expanded = true;
  return Kernel(std::move(node));
}

void Kernel::require_dimension(Index dimension) const {
  require(dimension > 0, "points must have at least one column");
  for (const Kernel& operand : node_->operands) operand.require_dimension(dimension);
  for (const Index column : node_->dims) {
    require(column >= 0 && column < dimension, "the kernel's dims name column ", column,
            ", but the points have ", dimension, " columns");
  }
  const Index read = node_->dims.empty() ? dimension : std::ssize(node_->dims);
  const Index lengths = node_->inverse_length.size();
  require(lengths <= 1 || lengths == read, "the kernel's length_scale has ", lengths,
          " values, but the points have ", read, " columns");
}

template <class T>
double Kernel::self(const T* x, Index dimension) const {
  const Node& n = *node_;
  switch (n.kind) {
    case Kind::kSum:
      return n.operands[0].self(x, dimension) + n.operands[1].self(x, dimension);
    case Kind::kProduct:
      return n.operands[0].self(x, dimension) * n.operands[1].self(x, dimension);
    case Kind::kPolynomial: {
      double squared_norm = 0;
      const Index read = n.dims.empty() ? dimension : std::ssize(n.dims);
      for (Index k = 0; k < read; ++k) {
        const double value = x[n.dims.empty() ? k : n.dims[k]];
        squared_norm += value * value;
      }
      const double base = squared_norm + n.offset;
      return n.variance * (n.degree == 1 ? base : std::pow(base, n.degree));
    }
    default:
      return n.variance;
  }
}

template double Kernel::self(const float*, Index) const;
template double Kernel::self(const double*, Index) const;

}  // namespace klrl
