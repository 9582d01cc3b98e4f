// A dense X is read in place, in its own type and order. Only the working set is copied.
#include <algorithm>
#include <mutex>
#include <numeric>
#include <optional>

#include "klrl/linalg/dense.hpp"
#include "klrl/linalg/vector_ops.hpp"
#include "klrl/sparse_coding/columns.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace {

constexpr Index kColumnsPerTask = 128;

// Pages cost nothing until they are written, so the columns start with room for this many values.
constexpr Index kInitialColumnValues = 1 << 21;

// A smaller design stays in the nearest caches as it is.
constexpr Index kMinQuantizedValues = 1 << 17;

// A design this narrow is its own working set, and packing it would cost more than its products.
constexpr Index kMaxGramByDots = 16;

// Sweeping over one column takes as long as this many entries of the Gram matrix. Wider registers
// speed up only the latter, since a sweep waits for memory.
constexpr double kGramEntriesPerSweep = 1.5 * simd::kLanes<double>;

template <class T>
[[gnu::always_inline]] inline simd::Packet<double> load_as_doubles(const T* from) {
  simd::Packet<double> packet;
#pragma GCC unroll 8
  for (Index i = 0; i < simd::kLanes<double>; ++i) packet[i] = from[i];
  return packet;
}

// out[c] = (columns[c] − means[c])·v, for vectors of length n. Subtracting first keeps the digits
// of a column that lies far from zero.
template <std::size_t Count, class T>
void centred_dots(const T* columns, Index stride, const double* means, const double* v, Index n,
                  double* out) {
  constexpr Index kLanes = simd::kLanes<double>;
  simd::Packet<double> sums[Count];
  simd::clear(sums);
  Index i = 0;
  for (; i + kLanes <= n; i += kLanes) {
#pragma GCC unroll 8
    for (std::size_t c = 0; c < Count; ++c) {
      sums[c] += (load_as_doubles(columns + c * stride + i) - means[c]) * simd::load(v + i);
    }
  }
  for (std::size_t c = 0; c < Count; ++c) {
    double sum = simd::sum<double>(sums[c]);
    for (Index k = i; k < n; ++k) sum += (columns[c * stride + k] - means[c]) * v[k];
    out[c] = sum;
  }
}

// out += Σ scales[r]·(rows[r] − means), for vectors of length n.
template <std::size_t Count, class T>
void add_centred_rows(std::array<double, Count> scales, std::array<const T*, Count> rows,
                      const double* means, double* out, Index n) {
  constexpr Index kLanes = simd::kLanes<double>;
  Index j = 0;
  for (; j + kLanes <= n; j += kLanes) {
    auto sum = simd::load(out + j);
    const auto mean = simd::load(means + j);
#pragma GCC unroll 8
    for (std::size_t r = 0; r < Count; ++r) {
      sum += scales[r] * (load_as_doubles(rows[r] + j) - mean);
    }
    simd::store(out + j, sum);
  }
  for (; j < n; ++j) {
    for (std::size_t r = 0; r < Count; ++r) out[j] += scales[r] * (rows[r][j] - means[j]);
  }
}

// y += scale·x, and then y·z, in one pass over y.
double axpy_then_dot(double scale, const double* x, double* y, const double* z, Index n) {
  constexpr Index kLanes = simd::kLanes<double>, kChains = 4, kValuesAhead = 256;
  simd::Packet<double> sums[kChains];
  simd::clear(sums);
  Index i = 0;
  while (i + kChains * kLanes <= n) {
    for (auto& sum : sums) {
      const auto updated = simd::load(y + i) + scale * simd::load(x + i);
      simd::store(y + i, updated);
      if (simd::kWide) __builtin_prefetch(z + i + kValuesAhead, 0, 2);
      sum += updated * simd::load(z + i);
      i += kLanes;
    }
  }
  axpy(scale, x + i, y + i, n - i);
  return simd::sum<double>((sums[0] + sums[1]) + (sums[2] + sums[3])) + dot(y + i, z + i, n - i);
}

// What the working set needs of a dense design, whatever its type.
class DenseSource : public DesignColumns {
 public:
  // out.row(k) = the column features[k].
  virtual void copy(const Index* features, MatrixRef out) const = 0;
  // Column j, if X holds it just as the solver sees it, and otherwise null.
  virtual const double* in_place(Index j) const = 0;
};

class DenseWorkingSet final : public WorkingSet {
 public:
  DenseWorkingSet(const DenseSource& x, Index samples, Interrupt interrupt)
      : WorkingSet(x.features()),
        x_(x),
        n_(samples),
        interrupt_(interrupt),
        in_place_(x.in_place(0)) {}

  void sweep(LassoPenalty penalty, LassoIterate& part, Vector& residual) const override {
    double change = 0;  // of the previous coefficient, and not yet in the residual
    for (Index j = 0; j < size(); ++j) {
      part.correlations[j] =
          change == 0 ? dot(column(j), residual.data(), n_)
                      : axpy_then_dot(-change, column(j - 1), residual.data(), column(j), n_);
      const double old = part.coef[j];
      part.coef[j] = penalty[j].best_coordinate(old, part.correlations[j], squared_norms_[j]);
      change = part.coef[j] - old;
    }
    if (change != 0) axpy(-change, column(size() - 1), residual.data(), n_);
  }

  void correlate(ConstMatrixRef residuals, MatrixRef out) override {
    if (residuals.rows() == 1) {
      return dot_each(size(), [&](Index j) { return column(j); }, residuals.data(), n_, out.data());
    }
    out.setZero();
    add_product(out, 1, residuals, copies(), Product::kABt, interrupt_);
  }

  void subtract(ConstMatrixRef coefs, MatrixRef residuals) override {
    if (residuals.rows() > 1) {
      return add_product(residuals, -1, coefs, copies(), Product::kAB, interrupt_);
    }
    add_combination(
        size(), [&](Index j) { return -coefs(0, j); }, [&](Index j) { return column(j); },
        residuals.data(), n_);
  }

  double sweep_cost() const override { return kGramEntriesPerSweep * n_ * size(); }
  double gram_entry_cost() const override { return n_; }

 private:
  const double* column(Index slot) const {
    return in_place_ ? x_.in_place(members_[slot]) : copies_.row(slot).data();
  }

  void load(Index first_slot) override {
    copied_ = in_place_ ? std::min(copied_, gram_size_) : first_slot;
    if (!in_place_) copies();
    squared_norms_.conservativeResize(size());
    for (Index slot = first_slot; slot < size(); ++slot) {
      squared_norms_[slot] = squared_norm(column(slot), n_);
    }
    require_finite_products(squared_norms_.data(), size());
  }

  void move_column(Index from, Index to) override {
    squared_norms_[to] = squared_norms_[from];
    if (from < copied_) copies_.row(to) = copies_.row(from);
  }

  // The columns, as rows.
  ConstMatrixRef copies() {
    if (size() > copies_.rows()) {
      const Index capacity =
          std::min(std::max(size() * 3 / 2, kInitialColumnValues / n_), features_);
      require_memory(8.0 * capacity * n_, "the LASSO's working set");
      copies_.reshape(capacity, round_up(n_, simd::kLineValues), copied_, copies_.cols());
    }
    if (copied_ < size())
      x_.copy(&members_[copied_], copies_.block(copied_, 0, size() - copied_, n_));
    copied_ = size();
    return copies_.topLeftCorner(size(), std::min(n_, copies_.cols()));
  }

  void add_gram_rows() override {
    if (features_ <= kMaxGramByDots) {
      for (Index slot = gram_size_; slot < size(); ++slot) add_gram_row_by_dots(slot);
      return;
    }
    const Index added = size() - gram_size_;
    const ConstMatrixRef all = copies(), fresh = all.bottomRows(added);
    gram_.block(0, gram_size_, size(), added).setZero();
    add_product(gram_.block(0, gram_size_, gram_size_, added), 1, all.topRows(gram_size_), fresh,
                Product::kABt, interrupt_);
    add_gram(gram_.block(gram_size_, gram_size_, added, added), 1, fresh, Product::kABt,
             interrupt_);
    gram_.block(gram_size_, 0, added, gram_size_) =
        gram_.block(0, gram_size_, gram_size_, added).transpose();
  }

  void add_gram_row_by_dots(Index row) {
    for (Index first = 0; first <= row; first += 4) {
      const auto slot = [&](Index offset) { return std::min(first + offset, row); };
      const auto sums = dot_rows<4, double>(
          {column(slot(0)), column(slot(1)), column(slot(2)), column(slot(3))}, column(row), n_);
      for (Index r = 0; r < 4; ++r) gram_(row, slot(r)) = gram_(slot(r), row) = sums[r];
    }
  }

  const DenseSource& x_;
  const Index n_;
  const Interrupt interrupt_;
  const bool in_place_;  // the columns are then copied only for matrix products
  Vector squared_norms_;
  ScratchMatrix copies_;  // with spare capacity
  Index copied_ = 0;      // the first slots, which copies_ covers
};

template <class T>
class DenseColumns final : public DenseSource {
 public:
  DenseColumns(const DenseDesign<T>& x, const WeightedRows& rows, bool centre, Interrupt interrupt)
      : x_(x), rows_(rows), centred_(centre), interrupt_(interrupt) {
    means_.setZero(x.features());
    if (!centre) return;
    // Measured from the first row, so that a constant column's mean is exact.
    const Index first = rows.row(0);
    for (Index j = 0; j < features(); ++j) {
      means_[j] = x.transposed ? x.values(j, first) : x.values(first, j);
    }
    Vector roots(rows.size()), sums(features());
    for (Index i = 0; i < rows.size(); ++i) roots[i] = rows.root(i);
    correlate(roots, sums);
    means_ += sums / rows.weight();
  }

  void correlate(const Vector& residual, Vector& out) const override {
    if (x_.transposed) {
      correlate_by_columns(residual, out);
    } else {
      correlate_by_rows(residual, out);
    }
    require_finite_products(out.data(), features());
  }

  const QuantizedColumns* quantized() const override {
    const Index n = rows_.size(), p = features();
    if (n * p < kMinQuantizedValues) return nullptr;
    const auto source = [&](Index first, MatrixRef workspace) -> ConstMatrixRef {
      if constexpr (std::is_same_v<T, double>) {
        if (in_place(first)) return x_.values.middleRows(first, workspace.rows());
      }
      Indices span(workspace.rows());
      std::iota(span.begin(), span.end(), first);
      copy(span.data(), workspace);
      return workspace;
    };
    const std::lock_guard lock(quantized_mutex_);
    if (!quantized_ && fits_in_memory(16.0 * n * p)) quantized_.emplace(n, p, source, interrupt_);
    return quantized_ ? &*quantized_ : nullptr;
  }

  std::unique_ptr<WorkingSet> working_set() const override {
    return std::make_unique<DenseWorkingSet>(*this, rows_.size(), interrupt_);
  }

  void copy(const Index* features, MatrixRef out) const override {
    // From a row-major X, a few rows at a time fill whole cache lines of each copy.
    const Index n = rows_.size(), span = x_.transposed ? n : 16, stride = x_.values.outerStride();
    for (Index top = 0; top < n; top += span) {
      const Index bottom = std::min(top + span, n);
      for (Index k = 0; k < out.rows(); ++k) {
        const Index j = features[k];
        double* const to = out.row(k).data();
        const auto fill = [&, mean = means_[j]](const T* from, Index step) {
          for (Index i = top; i < bottom; ++i) {
            to[i] = rows_.root(i) * (from[rows_.row(i) * step] - mean);
          }
        };
        x_.transposed ? fill(x_.values.data() + j * stride, 1) : fill(x_.values.data() + j, stride);
      }
    }
  }

  const double* in_place(Index j) const override {
    if constexpr (std::is_same_v<T, double>) {
      if (x_.transposed && rows_.is_plain() && !centred_) return x_.values.row(j).data();
    }
    return nullptr;
  }

 private:
  void correlate_by_columns(const Vector& residual, Vector& out) const {
    constexpr Index kAtOnce = 4;
    const Index top = rows_.row(0), n = rows_.row(rows_.size() - 1) + 1 - top;
    Vector scattered;  // Sr, with zeros on the rows of weight 0
    if (!rows_.is_plain()) {
      scattered.setZero(n);
      for (Index i = 0; i < rows_.size(); ++i) {
        scattered[rows_.row(i) - top] = rows_.root(i) * residual[i];
      }
    }
    const double* const v = rows_.is_plain() ? residual.data() : scattered.data();
    const Index p = features(), stride = x_.values.outerStride();
    const auto correlate_span = [&](Index task) {
      const Index end = std::min((task + 1) * kColumnsPerTask, p);
      const T* const x = x_.values.data() + top;
      Index j = task * kColumnsPerTask;
      for (; j + kAtOnce <= end; j += kAtOnce) {
        centred_dots<kAtOnce>(x + j * stride, stride, &means_[j], v, n, &out[j]);
      }
      for (; j < end; ++j) centred_dots<1>(x + j * stride, stride, &means_[j], v, n, &out[j]);
    };
    parallel_for(ceil_div(p, kColumnsPerTask), 2.0 * n * p, correlate_span, interrupt_);
  }

  void correlate_by_rows(const Vector& residual, Vector& out) const {
    constexpr Index kSpan = 16 * kColumnsPerTask;
    const Index n = rows_.size(), p = features();
    out.setZero();
    const auto correlate_span = [&](Index task) {
      const Index j = task * kSpan, count = std::min(kSpan, p - j);
      const auto scale = [&](Index i) { return rows_.root(i) * residual[i]; };
      const auto row = [&](Index i) { return x_.values.row(rows_.row(i)).data() + j; };
      Index i = 0;
      for (; i + 4 <= n; i += 4) {
        add_centred_rows<4, T>({scale(i), scale(i + 1), scale(i + 2), scale(i + 3)},
                               {row(i), row(i + 1), row(i + 2), row(i + 3)}, &means_[j], &out[j],
                               count);
      }
      for (; i < n; ++i) add_centred_rows<1, T>({scale(i)}, {row(i)}, &means_[j], &out[j], count);
    };
    parallel_for(ceil_div(p, kSpan), 2.0 * n * p, correlate_span, interrupt_);
  }

  const DenseDesign<T>& x_;
  const WeightedRows& rows_;
  const bool centred_;
  const Interrupt interrupt_;
  mutable std::mutex quantized_mutex_;  // targets share the copy
  mutable std::optional<QuantizedColumns> quantized_;
};

}  // namespace

template <class T>
std::unique_ptr<DesignColumns> design_columns(const DenseDesign<T>& x, const WeightedRows& rows,
                                              bool centre, Interrupt interrupt) {
  return std::make_unique<DenseColumns<T>>(x, rows, centre, interrupt);
}

template std::unique_ptr<DesignColumns> design_columns(const DenseDesign<float>&,
                                                       const WeightedRows&, bool, Interrupt);
template std::unique_ptr<DesignColumns> design_columns(const DenseDesign<double>&,
                                                       const WeightedRows&, bool, Interrupt);

}  // namespace klrl
