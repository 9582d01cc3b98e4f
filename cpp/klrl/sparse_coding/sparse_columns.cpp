// A sparse X stays sparse. With s the roots of the weights, column j is vⱼ − shiftⱼ·s, and only vⱼ
// is stored. A centred residual is orthogonal to s, so its correlation with the column is vⱼ·r.
#include <algorithm>

#include "klrl/linalg/vector_ops.hpp"
#include "klrl/sparse_coding/columns.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace {

// Times of a dot product, for each stored entry and for each column, in the units of sweep_cost().
constexpr double kSparseEntryCost = 3 * simd::kLanes<double>,
                 kSparseColumnCost = 12 * kSparseEntryCost;

struct SparseColumn {
  const std::int32_t* rows;
  const double* values;
  Index count;
  double shift, squared_norm;

  double dot(const double* v) const {
    double sums[4] = {};
    Index k = 0;
    for (; k + 4 <= count; k += 4) {
#pragma GCC unroll 4
      for (int c = 0; c < 4; ++c) sums[c] += values[k + c] * v[rows[k + c]];
    }
    for (; k < count; ++k) sums[0] += values[k] * v[rows[k]];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  void add_to(double scale, double* __restrict v) const {
#pragma GCC unroll 4
    for (Index k = 0; k < count; ++k) v[rows[k]] += scale * values[k];
  }
};

void require_compressed_columns(const SparseDesign& x) {
  constexpr auto kMessage = "X must be compressed sparse columns with sorted, distinct rows";
  require(x.starts.front() == 0 && std::ranges::is_sorted(x.starts) &&
              x.starts.back() <= std::ssize(x.rows) && x.rows.size() == x.values.size(),
          kMessage);
  for (Index j = 0; j < x.features(); ++j) {
    const Index first = x.starts[j], end = x.starts[j + 1];
    bool ascending = first == end || (x.rows[first] >= 0 && x.rows[end - 1] < x.samples());
    for (Index k = first + 1; k < end; ++k) ascending &= x.rows[k - 1] < x.rows[k];
    require(ascending, kMessage);
  }
}

class SparseColumns final : public DesignColumns {
 public:
  SparseColumns(const SparseDesign& x, const WeightedRows& rows, bool centre, Interrupt interrupt)
      : roots_(rows.size()), weight_(rows.weight()), interrupt_(interrupt) {
    require_compressed_columns(x);
    require_memory(24.0 * x.values.size() + 48.0 * x.features(), "the LASSO's sparse columns");
    std::vector<std::int32_t> places(x.samples(), -1);  // of X's rows, among those that count
    for (Index i = 0; i < rows.size(); ++i) places[rows.row(i)] = i, roots_[i] = rows.root(i);
    means_.setZero(x.features());
    rows_.reserve(x.values.size());
    values_.reserve(x.values.size());
    columns_.reserve(x.features());
    for (Index j = 0; j < x.features(); ++j) {
      const Index first = std::ssize(rows_);
      for (Index k = x.starts[j]; k < x.starts[j + 1]; ++k) {
        const std::int32_t place = places[x.rows[k]];
        if (place >= 0) rows_.push_back(place), values_.push_back(x.values[k]);
      }
      finish_column(first, centre);
      if (j % 1024 == 0 && interrupt == Interrupt::kPoll) check_interrupt();
    }
    Index first = 0;
    for (SparseColumn& column : columns_) {
      column.rows = rows_.data() + first, column.values = values_.data() + first;
      first += column.count;
    }
  }

  void correlate(const Vector& residual, Vector& out) const override {
    constexpr Index kSpan = 1024;
    const auto correlate_span = [&](Index task) {
      for (Index j = task * kSpan; j < std::min((task + 1) * kSpan, features()); ++j) {
        out[j] = columns_[j].dot(residual.data());
      }
    };
    parallel_for(ceil_div(features(), kSpan), kWorkPerMove * values_.size(), correlate_span,
                 interrupt_);
    require_finite_products(out.data(), features());
  }

  std::unique_ptr<WorkingSet> working_set() const override;

 private:
  friend class SparseWorkingSet;

  // Centres and weights the entries from `first` on, which are those of X.
  void finish_column(Index first, bool centre) {
    const auto weight = [&](Index k) { return roots_[rows_[k]] * roots_[rows_[k]]; };
    double sum = 0, stored_weight = 0;
    for (Index k = first; k < std::ssize(rows_); ++k) {
      sum += weight(k) * values_[k], stored_weight += weight(k);
    }
    double& mean = means_[std::ssize(columns_)];
    double shift = mean = centre ? sum / weight_ : 0;
    // Only a column that is mostly stored can have a mean that dwarfs its spread. Shifting it late
    // would lose its digits, so it is centred now.
    if (centre && 2 * stored_weight > weight_) mean = centre_in_full(first), shift = 0;
    double squares = shift * shift * (weight_ - stored_weight);
    for (Index k = first; k < std::ssize(rows_); ++k) {
      squares += weight(k) * (values_[k] - shift) * (values_[k] - shift);
      values_[k] *= roots_[rows_[k]];
    }
    require_finite_products(&squares, 1);
    columns_.push_back({nullptr, nullptr, std::ssize(rows_) - first, shift, squares});
  }

  // Stores every row of the column, less its mean, which it returns.
  double centre_in_full(Index first) {
    Vector column = Vector::Zero(roots_.size());
    for (Index k = first; k < std::ssize(rows_); ++k) column[rows_[k]] = values_[k];
    const double mean =
        column[0] + (roots_.array().square() * (column.array() - column[0])).sum() / weight_;
    rows_.resize(first);
    values_.resize(first);
    for (Index i = 0; i < column.size(); ++i)
      rows_.push_back(i), values_.push_back(column[i] - mean);
    return mean;
  }

  Vector roots_;         // s
  const double weight_;  // |s|²
  const Interrupt interrupt_;
  std::vector<std::int32_t> rows_;
  std::vector<double> values_;
  std::vector<SparseColumn> columns_;
};

class SparseWorkingSet final : public WorkingSet {
 public:
  explicit SparseWorkingSet(const SparseColumns& x) : WorkingSet(x.features()), x_(x) {}

  void sweep(LassoPenalty penalty, LassoIterate& part, Vector& residual) const override {
    double pending = 0;  // the residual lacks this multiple of s, and vⱼ·s is shiftⱼ·|s|²
    for (Index j = 0; j < size(); ++j) {
      const SparseColumn& column = columns_[j];
      part.correlations[j] = column.dot(residual.data()) + pending * column.shift * x_.weight_;
      const double best =
          penalty[j].best_coordinate(part.coef[j], part.correlations[j], column.squared_norm);
      const double change = best - part.coef[j];
      if (change == 0) continue;
      part.coef[j] = best;
      column.add_to(-change, residual.data());
      pending += change * column.shift;
    }
    add_roots(pending, residual.data());
  }

  void correlate(ConstMatrixRef residuals, MatrixRef out) override {
    for (Index k = 0; k < residuals.rows(); ++k) {
      poll();
      for (Index j = 0; j < size(); ++j) out(k, j) = columns_[j].dot(residuals.row(k).data());
    }
  }

  void subtract(ConstMatrixRef coefs, MatrixRef residuals) override {
    for (Index k = 0; k < residuals.rows(); ++k) {
      poll();
      double pending = 0;
      for (Index j = 0; j < size(); ++j) {
        if (coefs(k, j) == 0) continue;
        columns_[j].add_to(-coefs(k, j), residuals.row(k).data());
        pending += coefs(k, j) * columns_[j].shift;
      }
      add_roots(pending, residuals.row(k).data());
    }
  }

  double sweep_cost() const override { return 2 * gram_entry_cost() * size(); }
  double gram_entry_cost() const override {
    return kSparseColumnCost + kSparseEntryCost * entries_ / std::max<Index>(size(), 1);
  }

 private:
  void poll() const {
    if (x_.interrupt_ == Interrupt::kPoll) check_interrupt();
  }

  void add_roots(double scale, double* v) const {
    if (scale != 0) axpy(scale, x_.roots_.data(), v, x_.roots_.size());
  }

  void load(Index first_slot) override {
    columns_.resize(first_slot);
    for (Index j = first_slot; j < size(); ++j) columns_.push_back(x_.columns_[members_[j]]);
    entries_ = 0;
    for (const SparseColumn& column : columns_) entries_ += column.count;
  }

  void move_column(Index from, Index to) override { columns_[to] = columns_[from]; }

  void add_gram_rows() override {
    Vector scattered = Vector::Zero(x_.roots_.size());
    for (Index i = gram_size_; i < size(); ++i) {
      poll();
      const SparseColumn& column = columns_[i];
      column.add_to(1, scattered.data());
      for (Index j = 0; j < i; ++j) {
        gram_(i, j) = gram_(j, i) =
            columns_[j].dot(scattered.data()) - column.shift * columns_[j].shift * x_.weight_;
      }
      gram_(i, i) = column.squared_norm;
      column.add_to(-1, scattered.data());
    }
  }

  const SparseColumns& x_;
  std::vector<SparseColumn> columns_;  // by slot
  Index entries_ = 0;
};

std::unique_ptr<WorkingSet> SparseColumns::working_set() const {
  return std::make_unique<SparseWorkingSet>(*this);
}

}  // namespace

std::unique_ptr<DesignColumns> design_columns(const SparseDesign& x, const WeightedRows& rows,
                                              bool centre, Interrupt interrupt) {
  return std::make_unique<SparseColumns>(x, rows, centre, interrupt);
}

}  // namespace klrl
