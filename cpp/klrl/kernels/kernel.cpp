#include "klrl/kernels/kernel.hpp"

#include <cmath>
#include <limits>

#include "klrl/kernels/formula.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

Vector inverse_lengths(const State& state) {
  const Vector& lengths = state.vector("length_scale");
  require(lengths.size() > 0 && (lengths.array() > 0).all(), "length_scale must be positive");
  return lengths.cwiseInverse().cwiseMin(std::numeric_limits<double>::max());
}

void read_basic_kernel(const State& state, Kernel::Node& node) {
  node.variance = state.real("variance");
  require(node.variance > 0, "variance must be positive");
  if (state.has("dims")) node.dims = state.indices("dims");
  if (state.has("length_scale")) node.inverse_length = inverse_lengths(state);
  node.formula = read_formula(state, node);
  node.parameter_count = node.inverse_length.size() + 1 + node.formula->own_parameters();
}

}  // namespace

Kernel::Kernel(const State& state, int depth) {
  require(depth <= kMaxDepth, "a kernel may nest at most ", kMaxDepth, " sums and products");
  auto node = std::make_shared<Node>();
  node->state = state;
  if (const std::string& kind = state.text("kind"); kind == "sum" || kind == "product") {
    node->kind = kind == "sum" ? Kind::kSum : Kind::kProduct;
    node->operands = {Kernel(state.child("k1"), depth + 1), Kernel(state.child("k2"), depth + 1)};
    for (const Kernel& operand : node->operands) node->parameter_count += operand.parameter_count();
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
  node->nu = node_->nu;
  node->expanded = true;
  return Kernel(std::move(node));
}

bool Kernel::holds(Kind kind) const {
  const auto& parts = node_->operands;
  return node_->kind == kind || (!parts.empty() && (parts[0].holds(kind) || parts[1].holds(kind)));
}

void Kernel::require_dimension(Index dimension) const {
  require(dimension > 0, "points must have at least one column");
  for (const Kernel& operand : node_->operands) operand.require_dimension(dimension);
  for (const Index column : node_->dims) {
    require(column >= 0 && column < dimension, "the kernel's dims name column ", column,
            ", but the points have ", dimension, " columns");
  }
  const Index read = node_->columns_read(dimension);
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
    case Kind::kStationary:
      return n.variance;
    default:
      if constexpr (std::is_same_v<T, double>) {
        return n.formula->self(n, x, dimension);
      } else {
        return n.formula->self(n, std::vector<double>(x, x + dimension).data(), dimension);
      }
  }
}

template double Kernel::self(const float*, Index) const;
template double Kernel::self(const double*, Index) const;

}  // namespace klrl
