#include "klrl/kernels/tile.hpp"

#include <numbers>

#include "klrl/kernels/exp2.hpp"
#include "klrl/kernels/formula.hpp"
#include "klrl/kernels/tile_loops.hpp"

namespace klrl {
namespace {

using simd::Packet;

// The sums are −|u − v|²/2, and never so low that a value underflows. Rounding can leave one just
// above zero, so the sign bit is forced.
template <class T>
void expanded_tile(const Kernel::Node& node, const Tile<T>& tile) {
  using Bits = typename ScaledExp2<T>::Bits;
  TileBuffer<T> sums;
  accumulate<true>(tile, node.dims, [](Index) { return kAddProduct; }, sums);
  const ScaledExp2<T> exp2(node.variance);
  const Bits sign = (Bits)simd::broadcast(T{-0.0});
  if (std::isinf(node.nu)) {
    const auto profile = [=]<int N>(Packet<T>(&values)[N]) {
      for (auto& value : values) value = (Packet<T>)((Bits)value | sign);
      exp2(values);
    };
    return map_tile<3>(tile, sums, profile);  // it has registers to spare
  }
  constexpr T kLinear = std::numbers::ln2;
  const T quadratic = node.nu == 2.5 ? kLinear * kLinear / 3 : 0;
  const auto exponent = [sign](Packet<T> sum) {
    return -simd::sqrt<T>((Packet<T>)((Bits)sum & ~sign));
  };
  const auto profile = [=]<int N>(Packet<T>(&z)[N]) {
    Packet<T> factor[N];
    for (int i = 0; i < N; ++i) factor[i] = (quadratic * z[i] - kLinear) * z[i] + 1;
    exp2(z);
    for (int i = 0; i < N; ++i) z[i] *= factor[i];
  };
  map_tile(tile, sums, profile, exponent);
}

template <class T>
void composite_tile(const Kernel::Node& node, const Tile<T>& tile) {
  TileBuffer<T> second;
  evaluate_tile(node.operands[0], tile);
  Tile<T> aside = tile;
  aside.out = second.rows[0];
  aside.out_stride = kTileColumns;
  aside.next = 0;
  evaluate_tile(node.operands[1], aside);
  const bool add = node.kind == Kernel::Kind::kSum;
  for (Index r = 0; r < tile.rows; ++r) {
    T* const out = tile.out + r * tile.out_stride;
    for (Index j = 0; j < tile.columns; j += simd::kLanes<T>) {
      const Packet<T> a = simd::load(out + j), b = simd::load(second.rows[r] + j);
      simd::store(out + j, add ? a + b : a * b);
    }
  }
}

}  // namespace

template <class T>
void evaluate_tile(const Kernel& kernel, const Tile<T>& tile) {
  const Kernel::Node& node = kernel.node();
  if (node.formula) return node.formula->evaluate(node, tile);
  node.expanded ? expanded_tile(node, tile) : composite_tile(node, tile);
}

template <class T>
T write_half_norms(PackedPoints<T>& points) {
  constexpr Index kWidth = kPanelWidth<T>, kLanes = simd::kLanes<T>;
  const Index last = points.dimension() - 1;
  Packet<T> greatest{};
  for (Index top = 0; top < points.size(); top += kWidth) {
    T* const panel = points.panel(top);
    Packet<T> sums[kPanelPackets];
    simd::clear(sums);
    for (Index k = 0; k < last; ++k) {
      for (Index p = 0; p < kPanelPackets; ++p) {
        const Packet<T> values = simd::load(panel + k * kWidth + p * kLanes);
        sums[p] = kAddProduct(sums[p], values, values);
      }
    }
    for (Index p = 0; p < kPanelPackets; ++p) {
      simd::store(panel + last * kWidth + p * kLanes, sums[p] / 2);
      greatest = sums[p] > greatest ? sums[p] : greatest;
    }
  }
  T lanes[kLanes];
  simd::store(lanes, greatest / 2);
  return *std::max_element(lanes, lanes + kLanes);
}

template float write_half_norms(PackedPoints<float>&);
template double write_half_norms(PackedPoints<double>&);
template void evaluate_tile(const Kernel&, const Tile<float>&);
template void evaluate_tile(const Kernel&, const Tile<double>&);

}  // namespace klrl
