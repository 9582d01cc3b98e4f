#include "klrl/kernels/tile.hpp"

#include <functional>
#include <numbers>

#include "klrl/kernels/exp2.hpp"

namespace klrl {
namespace {

using simd::Packet;

template <class T>
struct alignas(KLRL_VECTOR_BYTES) TileBuffer {
  T rows[kTileRows][kTileColumns];
};

// Both halves of a tile's work fetch some of the next tile's output, so that memory is never idle.
template <class T>
[[gnu::always_inline]] inline void prefetch_output(const T* out) {
  __builtin_prefetch(out, 1, 2);
}

constexpr auto kAddProduct = [](auto sum, auto x, auto y) { return sum + x * y; };

// sums[r][j] = Σₖ term(x[r][k], y[j][k]) for `Rows` rows from `first_row`, and `Panels` panels at a
// time from column j on. Returns the column it reached. `term_for(k)` gives the step
// (sum, x, y) → sum for the k-th column read.
// With `Norms`, the last column is not a term, and both points' values there are subtracted.
template <int Rows, int Panels, bool Norms, class T, class TermFor>
Index accumulate_rows(const Tile<T>& tile, const Indices& dims, Index first_row, Index j,
                      TermFor term_for, TileBuffer<T>& sums) {
  constexpr Index kLanes = simd::kLanes<T>, kWidth = kPanelWidth<T>;
  constexpr int kPackets = Panels * kPanelPackets;
  const T* const x = tile.x + first_row * tile.x_stride;
  const Index stride = tile.x_stride, columns = tile.columns, dimension = tile.dimension;
  const Index* const chosen = Norms || dims.empty() ? nullptr : dims.data();
  const Index read = chosen ? std::ssize(dims) : dimension - Norms;
  for (; j + Panels * kWidth <= columns; j += Panels * kWidth) {
    const T* const panel = tile.panels + j * dimension;
    const auto y = [&](Index column, int p) {
      return simd::load(panel + (p / kPanelPackets * dimension + column) * kWidth +
                        p % kPanelPackets * kLanes);
    };
    Packet<T> sum[Rows][kPackets];
    simd::clear(sum);
#pragma GCC unroll 2
    for (Index k = 0; k < read; ++k) {
      const Index column = chosen ? chosen[k] : k;
      const auto term = term_for(k);
      if (Norms) __builtin_prefetch(panel + (k + 8) * kWidth);  // deep panels stream from L2
      for (int r = 0; r < Rows; ++r) {
        const Packet<T> coordinate = simd::broadcast(x[r * stride + column]);
#pragma GCC unroll 8
        for (int p = 0; p < kPackets; ++p) sum[r][p] = term(sum[r][p], coordinate, y(column, p));
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      if (Norms && Rows > 1) prefetch_output(tile.out + tile.next + r * tile.out_stride + j);
#pragma GCC unroll 8
      for (int p = 0; p < kPackets; ++p) {
        if (Norms) sum[r][p] -= x[r * stride + read] + y(read, p);
        simd::store(sums.rows[first_row + r] + j + p * kLanes, sum[r][p]);
      }
    }
  }
  return j;
}

template <bool Norms = false, class T, class TermFor>
void accumulate(const Tile<T>& tile, const Indices& dims, TermFor term_for, TileBuffer<T>& sums) {
  if (tile.rows == kTileRows) {
    accumulate_rows<kTileRows, 1, Norms>(tile, dims, 0, 0, term_for, sums);
    return;
  }
  for (Index r = 0; r < tile.rows; ++r) {
    const Index reached =
        accumulate_rows<1, kLoneRowPanels, Norms>(tile, dims, r, 0, term_for, sums);
    accumulate_rows<1, 1, Norms>(tile, dims, r, reached, term_for, sums);
  }
}

template <int N, class T, class Profile>
[[gnu::always_inline]] inline void map_packets(const T* sums, const Profile& profile, T* out) {
  Packet<T> values[N];
  for (int i = 0; i < N; ++i) values[i] = simd::load(sums + i * simd::kLanes<T>);
  profile(values);
  for (int i = 0; i < N; ++i) simd::store(out + i * simd::kLanes<T>, values[i]);
}

// The output is profile(early(sums)), `Panels` at a time. `profile` rewrites an array of packets.
// `early` maps one packet and runs a step ahead, so that a square root overlaps the exponential
// before it.
template <int Panels = 2, class T, class Profile, class Early = std::identity>
void map_tile(const Tile<T>& tile, TileBuffer<T>& sums, Profile profile, Early early = {}) {
  constexpr Index kWidth = kPanelWidth<T>, kStep = Panels * kWidth;
  const Index rows = tile.rows, columns = tile.columns, out_stride = tile.out_stride,
              next = tile.next;
  T* out = tile.out;
  for (Index r = 0; r < rows; ++r, out += out_stride) {
    T* const row = sums.rows[r];
    const auto start = [&](Index first) {
      if constexpr (!std::is_same_v<Early, std::identity>) {
        for (Index j = first; j < first + kStep; j += simd::kLanes<T>) {
          if (j < columns) simd::store(row + j, early(simd::load(row + j)));
        }
      }
    };
    start(0);
    Index j = 0;
    for (; j + kStep <= columns; j += kStep) {
      start(j + kStep);
      for (Index line = 0; line < kStep; line += 64 / sizeof(T)) {
        prefetch_output(out + next + j + line);
      }
      map_packets<Panels * kPanelPackets>(row + j, profile, out + j);
    }
    if (Panels > 2 && j + 2 * kWidth <= columns) {
      map_packets<2 * kPanelPackets>(row + j, profile, out + j);
    } else if (j < columns) {
      map_packets<kPanelPackets>(row + j, profile, out + j);
    }
  }
}

// Fills `sums` and returns the factor that turns them into r² = |(x − y)/ℓ|². Subtracting before
// scaling or squaring keeps every digit, wherever the origin is.
template <class T>
T squared_distances(const Kernel::Node& node, const Tile<T>& tile, TileBuffer<T>& sums) {
  const double* const inverse = node.inverse_length.data();
  const bool shared = node.inverse_length.size() == 1;
  if (shared && inverse[0] > 1e-12 && inverse[0] < 1e12) {  // squares stay in float32's range
    const auto term = [](Packet<T> sum, Packet<T> x, Packet<T> y) {
      return sum + (x - y) * (x - y);
    };
    accumulate(tile, node.dims, [term](Index) { return term; }, sums);
    return static_cast<T>(inverse[0] * inverse[0]);
  }
  const auto scaled_term = [=](Index k) {
    const T scale = std::min<double>(inverse[shared ? 0 : k], std::numeric_limits<T>::max());
    return [scale](Packet<T> sum, Packet<T> x, Packet<T> y) {
      const Packet<T> difference = (x - y) * scale;
      return sum + difference * difference;
    };
  };
  accumulate(tile, node.dims, scaled_term, sums);
  return 1;
}

template <class T>
void rbf_tile(const Kernel::Node& node, const Tile<T>& tile) {
  TileBuffer<T> sums;
  const T rate = squared_distances(node, tile, sums) * T(-0.5 * std::numbers::log2e);
  const T variance = node.variance;
  const auto profile = [=]<int N>(Packet<T>(&values)[N]) {
    for (auto& value : values) value *= rate;
    exp2_nonpositive<T>(values);
    for (auto& value : values) value *= variance;
  };
  map_tile(tile, sums, profile);
}

// variance·(1 + a·s + b·s²)·exp(−s), with s² = 2ν·r².
template <class T>
void matern_tile(const Kernel::Node& node, int twice_nu, const Tile<T>& tile) {
  TileBuffer<T> sums;
  const T rate = squared_distances(node, tile, sums) * twice_nu;
  const T variance = node.variance;
  const T linear = twice_nu >= 3 ? variance : 0, quadratic = twice_nu == 5 ? variance / 3 : 0;
  const auto distance = [rate](Packet<T> sum) {
    const Packet<T> far = simd::broadcast(T{1e6});  // keeps ∞·0 out of the product
    return simd::sqrt<T>(sum * rate < far ? sum * rate : far);
  };
  const auto profile = [=]<int N>(Packet<T>(&s)[N]) {
    Packet<T> decay[N];
    for (int i = 0; i < N; ++i) decay[i] = s[i] * T(-std::numbers::log2e);
    exp2_nonpositive<T>(decay);
    for (int i = 0; i < N; ++i) s[i] = decay[i] * ((quadratic * s[i] + linear) * s[i] + variance);
  };
  map_tile(tile, sums, profile, distance);
}

// The sums are −|u − v|²/2, and never so low that a value underflows. Rounding can leave one just
// above zero, so the sign is set and not trusted.
template <class T>
void expanded_tile(const Kernel::Node& node, const Tile<T>& tile) {
  using Bits = typename ScaledExp2<T>::Bits;
  TileBuffer<T> sums;
  accumulate<true>(tile, node.dims, [](Index) { return kAddProduct; }, sums);
  const ScaledExp2<T> exp2(node.variance);
  const Bits sign = (Bits)simd::broadcast(T{-0.0});
  if (node.kind == Kernel::Kind::kRbf) {
    const auto profile = [=]<int N>(Packet<T>(&values)[N]) {
      for (auto& value : values) value = (Packet<T>)((Bits)value | sign);
      exp2(values);
    };
    return map_tile<3>(tile, sums, profile);  // it has registers to spare
  }
  constexpr T kLinear = std::numbers::ln2;
  const T quadratic = node.kind == Kernel::Kind::kMatern52 ? kLinear * kLinear / 3 : 0;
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
void polynomial_tile(const Kernel::Node& node, const Tile<T>& tile) {
  TileBuffer<T> sums;
  accumulate(tile, node.dims, [](Index) { return kAddProduct; }, sums);
  const T variance = node.variance, offset = node.offset;
  const auto profile = [=, degree = node.degree]<int N>(Packet<T>(&values)[N]) {
    for (auto& value : values) {
      Packet<T> base = value + offset;
      value = simd::broadcast(variance);
      for (Index exponent = degree; exponent > 0; exponent /= 2, base *= base) {
        if (exponent % 2) value *= base;
      }
    }
  };
  map_tile(tile, sums, profile);
}

template <class T>
void delta_tile(const Kernel::Node& node, const Tile<T>& tile) {
  TileBuffer<T> differs;
  const auto term = [](Packet<T> flag, Packet<T> x, Packet<T> y) {
    return x == y ? flag : simd::broadcast(T{1});
  };
  accumulate(tile, node.dims, [term](Index) { return term; }, differs);
  const auto profile = [variance = T(node.variance)]<int N>(Packet<T>(&values)[N]) {
    for (auto& value : values) value = (T{1} - value) * variance;
  };
  map_tile(tile, differs, profile);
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
  if (node.expanded) return expanded_tile(node, tile);
  switch (node.kind) {
    case Kernel::Kind::kRbf:
      return rbf_tile(node, tile);
    case Kernel::Kind::kMatern12:
      return matern_tile(node, 1, tile);
    case Kernel::Kind::kMatern32:
      return matern_tile(node, 3, tile);
    case Kernel::Kind::kMatern52:
      return matern_tile(node, 5, tile);
    case Kernel::Kind::kPolynomial:
      return polynomial_tile(node, tile);
    case Kernel::Kind::kDelta:
      return delta_tile(node, tile);
    case Kernel::Kind::kSum:
    case Kernel::Kind::kProduct:
      return composite_tile(node, tile);
  }
}

template <class T>
void write_half_norms(MatrixRefOf<T> points) {
  const Index last = points.cols() - 1;
  for (Index top = 0; top < points.rows(); top += simd::kLanes<T>) {
    const Index rows = std::min(simd::kLanes<T>, points.rows() - top);
    Packet<T> sums{}, values{};
    for (Index k = 0; k < last; ++k) {
      for (Index r = 0; r < simd::kLanes<T>; ++r)
        values[r] = points(top + std::min(r, rows - 1), k);
      sums = kAddProduct(sums, values, values);
    }
    for (Index r = 0; r < rows; ++r) points(top + r, last) = sums[r] / 2;
  }
}

template void write_half_norms<float>(MatrixRefOf<float>);
template void write_half_norms<double>(MatrixRefOf<double>);
template void evaluate_tile(const Kernel&, const Tile<float>&);
template void evaluate_tile(const Kernel&, const Tile<double>&);

}  // namespace klrl
