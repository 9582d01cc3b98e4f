#include "klrl/dictionary/feature_panels.hpp"

#include <numeric>
#include <span>

#include "klrl/linalg/dense.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace {

// Pages cost nothing until they are written, so the features start with room for this many values.
constexpr Index kInitialFeatureValues = 1 << 22;

// A product's columns are summed in this many parts at most, which threads share.
constexpr Index kMaxPartialSums = 16, kMinBlocksPerSum = 8;

constexpr Index panel_start(Index column) { return column - column % panel::kWidth; }

}  // namespace

FeaturePanels::FeaturePanels(ConstMatrixRef known)
    : size_(known.rows()),
      values_(known.cols() + std::min(size_, kInitialFeatureValues / (size_ + 1)),
              round_up(size_, panel::kWidth)) {
  begin_layer(known.cols());
  const auto features = panel::strided(known).transposed();
  for (Index j = 0; j < size_ && rows_ > 0; j += panel::kWidth) {
    panel::pack<panel::kWidth>(features.block(0, j, rows_, std::min(panel::kWidth, size_ - j)),
                               values_.data() + offset(layers_[0], j));
  }
}

void FeaturePanels::clear() {
  layers_.clear();
  values_.reshape(0, 0);
  rows_ = 0;
}

void FeaturePanels::begin_layer(Index height) {
  if (rows_ + height > values_.rows()) {
    const Index capacity = std::min(layers_[0].height + size_, rows_ + height + rows_ / 2);
    require_memory(8.0 * (capacity + values_.rows()) * size_, "factorising points of this rank");
    values_.reshape(capacity, values_.cols(), rows_, values_.cols());
  }
  layers_.push_back({rows_, height});
  rows_ += height;
}

// Where a column's entry in the layer's first row is stored. Later rows follow at steps of kWidth.
Index FeaturePanels::offset(Layer layer, Index column) const {
  return layer.top * values_.cols() + panel_start(column) * layer.height + column % panel::kWidth;
}

// Calls body(layer) for each layer, in parallel. Together the calls move `values` values.
template <class Body>
void FeaturePanels::for_each_layer(double values, Body body, Interrupt interrupt) const {
  parallel_for(
      std::ssize(layers_), kWorkPerMove * values, [&](Index i) { body(layers_[i]); }, interrupt);
}

Matrix FeaturePanels::columns(const Indices& which) const {
  Matrix out(rows_, which.size());
  for_each_layer(out.size(), [&](Layer layer) {
    for (Index t = 0; t < out.cols(); ++t) {
      const double* const from = values_.data() + offset(layer, which[t]);
      for (Index i = 0; i < layer.height; ++i) out(layer.top + i, t) = from[i * panel::kWidth];
    }
  });
  return out;
}

void FeaturePanels::swap_columns(Index first, const Indices& others) {
  for_each_layer(2.0 * rows_ * others.size(), [&](Layer layer) {
    for (Index t = 0; t < std::ssize(others); ++t) {
      double* const a = values_.data() + offset(layer, first + t);
      double* const b = values_.data() + offset(layer, others[t]);
      for (Index i = 0; i < layer.height; ++i) {
        std::swap(a[i * panel::kWidth], b[i * panel::kWidth]);
      }
    }
  });
}

void FeaturePanels::add_layer(Index first, const Matrix& corner, const KernelValues& kernel_values,
                              double value_work, Vector& residuals, Interrupt interrupt) {
  using namespace panel;
  const Index count = corner.rows(), start = panel_start(first + count);
  Indices pivots(count);
  std::iota(pivots.begin(), pivots.end(), first);
  Matrix upper(rows_ + count, count);
  upper << columns(pivots), corner;
  const PackedTriangle triangle(strided(ConstMatrixRef(upper)).transposed());
  begin_layer(count);
  const Layer layer = layers_.back();

  const auto fill_block = [&](Index task) {
    const Index left = start + task * kBlockColumns;
    const Index columns = std::min(kBlockColumns, size_ - left), height = round_up(count, kRows);
    Eigen::Map<Matrix> values(workspace(height * kBlockColumns), height, kBlockColumns);
    values.bottomRows(height - count).setZero();
    values.middleCols(columns, round_up(columns, kWidth) - columns).setZero();
    kernel_values(left, values.topLeftCorner(count, columns));
    solve_block(triangle, left, columns, values.data());
    for (Index j = 0; j < columns; j += kWidth) {
      using Row = Eigen::Array<double, kWidth, 1>;
      const double* const solved = values_.data() + offset(layer, left + j);
      Row explained = Row::Zero();
      for (Index i = 0; i < count; ++i) explained += Row::Map(solved + i * kWidth).square();
      for (Index k = 0; k < std::min(kWidth, columns - j); ++k) {
        residuals[left + j + k] -= explained[k];
      }
    }
  };
  parallel_for(ceil_div(size_ - start, kBlockColumns),
               (kWorkPerTerm * rows_ + value_work) * count * (size_ - start), fill_block,
               interrupt);
  for (Index t = 0; t < count; ++t) {
    double* const to = values_.data() + offset(layer, first + t);
    for (Index i = 0; i < count; ++i) to[i * kWidth] = corner(i, t);
  }
}

// Forward substitution for the last layer, from kernel values in rows of kBlockColumns. The earlier
// layers are subtracted in groups of about kDepth rows, so that a panel stays in L1 for all the
// strips.
void FeaturePanels::solve_block(const panel::PackedTriangle& triangle, Index left, Index columns,
                                double* values) {
  using namespace panel;
  const auto new_layer = layers_.end() - 1;
  // Each strip prefetches its share of the panel that lies two ahead.
  const Index share = ceil_div(kWidth, ceil_div(new_layer->height, kRows));
  for (auto from = layers_.begin(), to = from; from != new_layer; from = to) {
    while (to != new_layer && to->top - from->top < kDepth) ++to;
    for (Index j = 0; j < columns; j += kWidth) {
      double* const solved = values_.data() + offset(*new_layer, left + j);
      for (Index top = 0; top < new_layer->height; top += kRows) {
        double* const given = values + top * kBlockColumns + j;
        Sums<kPackets> known;
        simd::clear(known);
        for (const Layer layer : std::span(from, to)) {
          const double* const panel = values_.data() + offset(layer, 0) + (left + j) * layer.height;
          const Upcoming next{panel + (2 * kWidth + top / kRows * share) * layer.height, share};
          triangle.add_known<kPackets, true>(top, layer.top, layer.height, panel, known, next);
        }
        if (to == new_layer) {
          const double* const next_output = solved + (new_layer->height + top) * kWidth;
          for (Index i = 0; i < kRows * kWidth; i += simd::kLineValues) {
            __builtin_prefetch(next_output + i, 1);
          }
          triangle.add_known(top, new_layer->top, top, solved, known);
          triangle.substitute(top, new_layer->height - top, given, kBlockColumns, known,
                              solved + top * kWidth);
        } else {
          subtract_sums(given, kBlockColumns, known);
        }
      }
    }
  }
}

void FeaturePanels::copy_pivots(MatrixRef out, Interrupt interrupt) const {
  using Piece = Eigen::Matrix<double, 1, panel::kWidth>;
  const Index last = out.cols();
  const auto copy_layer = [&](Layer layer) {
    for (Index i = layer.top; i < layer.top + layer.height; ++i) {
      const Index diagonal = std::clamp<Index>(i - layers_[0].height, 0, last);
      out.row(i).head(diagonal).setZero();
      for (Index j = diagonal, count; j < last; j += count) {
        count = std::min(panel_start(j) + panel::kWidth, last) - j;
        const double* const from =
            values_.data() + offset(layer, j) + (i - layer.top) * panel::kWidth;
        if (count == panel::kWidth) {
          Piece::Map(&out(i, j)) = Piece::Map(from);
        } else {
          std::copy_n(from, count, &out(i, j));
        }
      }
    }
  };
  for_each_layer(out.size(), copy_layer, interrupt);
}

// total (m × kWidth) += columns [left, right) times `weights`, which is a panel with a row for
// each.
template <int Packets>
void FeaturePanels::add_columns_times(Index left, Index right, const double* weights,
                                      double* total) const {
  using namespace panel;
  for (const Layer layer : layers_) {
    for (Index top = 0; top < layer.height; top += kRows) {
      const Index height = std::min(kRows, layer.height - top);
      Sums<Packets> sums;
      simd::clear(sums);
      for (Index j = left, count; j < right; j += count) {
        count = std::min(panel_start(j) + kWidth, right) - j;
        const double* const strip = values_.data() + offset(layer, j) + top * kWidth;
        const double* rows[kRows];
        for (Index r = 0; r < kRows; ++r) rows[r] = strip + std::min(r, height - 1) * kWidth;
        multiply<Packets, true>(rows, 1, weights + (j - left) * kWidth, count, sums, kWidth,
                                {strip + kBlockColumns * layer.height, kRows});
      }
#pragma GCC unroll 8
      for (Index r = 0; r < kRows; ++r) {
        for (int p = 0; p < Packets && r < height; ++p) {
          double* const to = total + (layer.top + top + r) * kWidth + p * kLanes;
          simd::store(to, simd::load(to) + sums[r][p]);
        }
      }
    }
  }
}

Matrix FeaturePanels::last_columns_times(ConstMatrixRef weights, Interrupt interrupt) const {
  using namespace panel;
  const Index first = size_ - weights.rows(), start = panel_start(first), outputs = weights.cols();
  const Index blocks = ceil_div(size_ - start, kBlockColumns);
  const Index parts = std::min(ceil_div(blocks, kMinBlocksPerSum), kMaxPartialSums);
  Matrix out = Matrix::Zero(rows_, outputs);
  for (Index output = 0; output < outputs; output += kWidth) {
    const Index width = std::min(kWidth, outputs - output);
    std::vector<Matrix> totals(parts, Matrix::Zero(rows_, kWidth));
    const auto add_part = [&](Index part) {
      for (Index block = blocks * part / parts; block < blocks * (part + 1) / parts; ++block) {
        const Index left = std::max(start + block * kBlockColumns, first);
        const Index right = std::min(start + (block + 1) * kBlockColumns, size_);
        double* const packed = workspace(kBlockColumns * kWidth);
        pack<kWidth>(strided(weights).block(left - first, output, right - left, width), packed);
        with_packets(width, [&]<int Packets>() {
          add_columns_times<Packets>(left, right, packed, totals[part].data());
        });
        if (interrupt == Interrupt::kPoll) check_interrupt();
      }
    };
    parallel_for(parts, kWorkPerTerm * rows_ * weights.rows() * width, add_part, interrupt);
    for (const Matrix& total : totals) out.middleCols(output, width) += total.leftCols(width);
  }
  return out;
}

}  // namespace klrl
