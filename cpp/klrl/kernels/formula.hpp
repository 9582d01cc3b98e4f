// What a basic kernel provides: its values and its derivatives.
#pragma once

#include "klrl/kernels/tile.hpp"

namespace klrl {

// Derivatives are by the columns of x, or by the logarithms of the parameters.
enum class By { kInputs, kParameters };

// One point x against at most kTileColumns packed points.
struct Strip {
  const double* x;
  const double* panels;
  Index columns;  // a multiple of kPanelWidth
  Index dimension;
  By by;
  const double* factors;  // (columns), which the chain rule has gathered from enclosing products
  double* slopes;         // a row of kTileColumns for each derivative

  Tile<double> tile(double* out) const { return {x, 0, 1, panels, columns, dimension, out, 0}; }
};

class Formula {
 public:
  using Node = Kernel::Node;
  virtual ~Formula() = default;

  virtual void evaluate(const Node& node, const Tile<float>& tile) const = 0;
  virtual void evaluate(const Node& node, const Tile<double>& tile) const = 0;
  virtual double self(const Node& node, const double* x, Index dimension) const = 0;

  // How many parameters it has beside its length scales and its variance.
  virtual Index own_parameters() const = 0;

  // slopes += factors·∂k, given the strip's values.
  virtual void differentiate(const Node& node, const Strip& strip, const double* values) const = 0;

  // For a radial or polynomial kernel with no length scale left, and `count` sums s of terms: k,
  // ∂k/∂s and, unless `own` is null, ∂k/∂log θ. Where a radial s is 0, so is ∂k/∂s, since all its
  // terms then have a slope of 0.
  virtual void from_sums(const Node&, Index /*count*/, const double* /*sums*/, double* /*values*/,
                         double* /*slopes*/, double* /*own*/) const {}
};

// The formula of the state's kind. It sets what the node says of that kind.
std::shared_ptr<const Formula> read_formula(const State& state, Kernel::Node& node);

// The sums themselves, |x − y|² and x·y, as functions to evaluate.
const Kernel& squared_distance_kernel();
const Kernel& dot_product_kernel();

}  // namespace klrl
