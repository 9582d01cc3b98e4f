// Makes a Formula of a short definition. A built-in kernel is a function of s = Σₖ term(xₖ, yₖ),
// and its definition has:
//
//   add_terms(node, tile, sums) fills the sums, in float or double, and returns c for s = c·sums
//   finish(node, tile, sums, c) writes the tile's values
//   term(node, k, x, y)         the k-th column's term, which goes as 1/ℓₖ² if it has length scales
//   term_slope(node, k, x, y)   ∂term/∂x
//   slope(node, s, value)       ∂value/∂s
//   own_slope(node, pairs)      ∂value/∂log θ, if it has a parameter θ of its own
//   self(node, x, dimension)    k(x, x), unless that is the variance
#pragma once

#include "klrl/kernels/elementary.hpp"
#include "klrl/kernels/formula.hpp"
#include "klrl/kernels/tile_loops.hpp"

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
    evaluate_in(node, tile);
  }
  void evaluate(const Node& node, const Tile<double>& tile) const override {
    evaluate_in(node, tile);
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

  void from_sums(const Node& node, Index count, const double* sums, double* values, double* slopes,
                 double* own) const override {
    const bool radial = node.kind == Kernel::Kind::kStationary;
    TileBuffer<double> buffer;
    const auto map = [&](Index size, const double* s, double* k, double* h, double* by_own) {
      std::copy_n(s, size, buffer.rows[0]);
      definition_.finish(node, Tile<double>{nullptr, 0, 1, nullptr, size, 0, k, 0}, buffer, 1.0);
      for (Index j = 0; j < size; j += simd::kLanes<double>) {
        Pairs pairs{node, nullptr, nullptr, 0, simd::load(s + j), simd::load(k + j)};
        pairs.slope = definition_.slope(node, pairs.sum, pairs.value);
        simd::store(h + j, !radial ? pairs.slope : pairs.sum > 0 ? pairs.slope : Doubles{});
        if constexpr (kHasOwnParameter) {
          if (own) simd::store(by_own + j, definition_.own_slope(node, pairs));
        }
      }
    };
    constexpr Index kWidth = kPanelWidth<double>;
    const Index rest = count % kWidth, whole = count - rest;
    for (Index j = 0; j < whole; j += kTileColumns) {
      map(std::min(kTileColumns, whole - j), sums + j, values + j, slopes + j, own ? own + j : own);
    }
    double edge[4][kWidth] = {};
    std::copy_n(sums + whole, rest, edge[0]);
    map(kWidth, edge[0], edge[1], edge[2], edge[3]);
    std::copy_n(edge[1], rest, values + whole), std::copy_n(edge[2], rest, slopes + whole);
    if (own) std::copy_n(edge[3], rest, own + whole);
  }

 private:
  static constexpr bool kHasOwnParameter = requires { &Definition::own_slope; };

  template <class T>
  void evaluate_in(const Node& node, const Tile<T>& tile) const {
    TileBuffer<T> sums;
    definition_.finish(node, tile, sums, definition_.add_terms(node, tile, sums));
  }

  Definition definition_;
};

}  // namespace klrl
