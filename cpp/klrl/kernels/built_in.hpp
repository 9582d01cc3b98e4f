// Makes a Formula of a short definition. A built-in kernel is a function of s = Σₖ term(xₖ, yₖ),
// and its definition has:
//
//   evaluate(node, tile)        its values, in float or double
//   term(node, k, x, y)         the k-th column's term, which goes as 1/ℓₖ² if it has length scales
//   term_slope(node, k, x, y)   ∂term/∂x
//   slope(node, s, value)       ∂value/∂s
//   own_slope(node, pairs)      ∂value/∂log θ, if it has a parameter θ of its own
//   self(node, x, dimension)    k(x, x), unless that is the variance
#pragma once

#include "klrl/kernels/elementary.hpp"
#include "klrl/kernels/formula.hpp"

namespace klrl {

using Doubles = simd::Packet<double>;

// One point against a packet of others.
struct Pairs {
  const Kernel::Node& node;
  const double *x, *y;
  Index read;                       // how many columns the kernel reads
  Doubles sum{}, value{}, slope{};  // s, k and ∂k/∂s

  // Calls body(k, xₖ, yₖ) for each column read.
  template <class Body>
  void each_column(Body body) const {
    for (Index k = 0; k < read; ++k) {
      const Index column = node.column(k);
      body(k, x[column], simd::load(y + column * kPanelWidth<double>));
    }
  }
};

template <class Definition>
class BuiltIn final : public Formula {
 public:
  BuiltIn(const State& state, Node& node) : definition_(state, node) {}

  void evaluate(const Node& node, const Tile<float>& tile) const override {
    definition_.evaluate(node, tile);
  }
  void evaluate(const Node& node, const Tile<double>& tile) const override {
    definition_.evaluate(node, tile);
  }

  double self(const Node& node, const double* x, Index dimension) const override {
    if constexpr (requires { &Definition::self; }) return definition_.self(node, x, dimension);
    return node.variance;
  }

  Index own_parameters() const override {
    if constexpr (requires { definition_.own_parameters; }) return definition_.own_parameters;
    return kHasOwnParameter;
  }

  void differentiate(const Node& node, const Strip& strip, const double* values) const override {
    const Index lengths = node.inverse_length.size();
    for (Index j = 0; j < strip.columns; j += simd::kLanes<double>) {
      const Index lane = j % kPanelWidth<double>;
      Pairs pairs{node, strip.x, strip.panels + (j - lane) * strip.dimension + lane,
                  node.columns_read(strip.dimension)};
      pairs.each_column(
          [&](Index k, double x, Doubles y) { pairs.sum += definition_.term(node, k, x, y); });
      pairs.sum = at_most(pairs.sum, 1e300);  // keeps ∞·0 out of the slopes
      pairs.value = simd::load(values + j);
      pairs.slope = definition_.slope(node, pairs.sum, pairs.value);

      const Doubles factor = simd::load(strip.factors + j), outer = factor * pairs.slope;
      const auto add = [&](Index row, Doubles amount) {
        double* const to = strip.slopes + row * kTileColumns + j;
        simd::store(to, simd::load(to) + amount);
      };
      // Far apart, a term can overflow where the slope is zero.
      const auto chained = [&](Doubles inner) { return outer != 0 ? outer * inner : outer; };
      if (strip.by == By::kInputs) {
        pairs.each_column([&](Index k, double x, Doubles y) {
          add(node.column(k), chained(definition_.term_slope(node, k, x, y)));
        });
        continue;
      }
      // A term goes as 1/ℓ², so ∂term/∂log ℓ = −2·term. And ∂k/∂log variance = k.
      if (lengths == 1) add(0, chained(-2 * pairs.sum));
      if (lengths > 1) {
        pairs.each_column([&](Index k, double x, Doubles y) {
          add(k, chained(-2 * definition_.term(node, k, x, y)));
        });
      }
      add(lengths, factor * pairs.value);
      if constexpr (kHasOwnParameter) {
        if (own_parameters()) add(lengths + 1, factor * definition_.own_slope(node, pairs));
      }
    }
  }

 private:
  static constexpr bool kHasOwnParameter = requires { &Definition::own_slope; };

  Definition definition_;
};

}  // namespace klrl
