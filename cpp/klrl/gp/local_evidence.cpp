// The systems are too small for the blocked routines, so each SIMD lane solves one of its own.
//
// In a group, let A be the covariance of the neighbours and the predicted row, which comes last.
// With a = (−A₁₁⁻¹A₁₂, 1) and b = (A₁₁⁻¹y₁, 0), a change dA moves the prediction by aᵀ·dA·b, and
// its variance by aᵀ·dA·a.
#include "klrl/gp/local_evidence.hpp"

#include <numbers>

#include "klrl/kernels/elementary.hpp"
#include "klrl/kernels/exp2.hpp"
#include "klrl/linalg/dense.hpp"
#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace {

constexpr Index kGroupsPerTask = 64;

class LaneSolver {
 public:
  using Packet = simd::Packet<double>;
  static constexpr Index kLanes = simd::kLanes<double>;

  LaneSolver(const LocalProblem& problem, const Matrix& z)
      : p_(problem), z_(z), size_(problem.groups.cols()), d_(problem.x.cols()), e_(z.cols()) {
    for (auto* each : {&y_, &noises_, &inverse_pivots_, &a_, &b_}) each->resize(size_);
    for (auto* each : {&factor_, &slopes_}) each->resize(round_up(start_of(size_), kInStep));
    for (auto* each : {&points_, &by_points_}) each->resize(size_ * e_);
    by_metric_.resize(d_ * e_);
  }

  // Adds the groups from `first` on, as many as there are lanes.
  void add(Index first, LocalLoss& loss, double* errors) {
    gather(first);
    fill_covariance();
    factorize();
    const Index last = size_ - 1;
    const Packet error = solve(), pivot = 1 / inverse_pivots_[last];
    const Packet own = pivot * pivot, variance = own + p_.floor;
    Packet counted{};
    for (Index lane = 0; lane < std::min(kLanes, p_.groups.rows() - first); ++lane) {
      counted[lane] = 1;
      errors[first + lane] = error[lane];
      loss.value += (std::log(variance[lane]) + error[lane] * error[lane] / variance[lane]) / 2;
    }
    const Packet by_mean = -counted * error / variance;
    const Packet by_variance = counted * (1 - error * error / variance) / (2 * variance);

    // From here on the derivative by A is a·bᵀ.
    Packet by_log_noise{};
    for (Index i = 0; i < size_; ++i) {
      b_[i] = by_mean * b_[i] + by_variance * a_[i];
      by_log_noise += a_[i] * b_[i] * noises_[i];
    }
    loss.by_log_noise += simd::sum<double>(by_log_noise);
    // Scaling all of A scales the variance and leaves the prediction.
    loss.by_log_variance += simd::sum<double>(by_variance * own - by_log_noise);
    add_metric_gradient(first);
  }

  Matrix by_metric() const {
    Matrix sums(d_, e_);
    for (Index i = 0; i < sums.size(); ++i) sums.data()[i] = simd::sum<double>(by_metric_[i]);
    return sums;
  }

 private:
  static constexpr int kInStep = 4;  // packets whose exponentials overlap

  // A lower triangle is stored row by row.
  static Index start_of(Index row) { return row * (row + 1) / 2; }

  // The row of x at place i of a lane's group. Spare lanes repeat the last group.
  Index row_at(Index first, Index lane, Index i) const {
    return p_.groups(std::min(first + lane, p_.groups.rows() - 1), size_ - 1 - i);
  }

  void gather(Index first) {
    for (Index i = 0; i < size_; ++i) {
      for (Index lane = 0; lane < kLanes; ++lane) {
        const Index row = row_at(first, lane, i);
        for (Index c = 0; c < e_; ++c) points_[i * e_ + c][lane] = z_(row, c);
        y_[i][lane] = p_.y[row];
        noises_[i][lane] = p_.noise / p_.weights[row];
      }
    }
  }

  // factor_ gets the kernel k, and slopes_ gets −2·dk/d(r²).
  void fill_covariance() {
    for (Index i = 0; i < size_; ++i) {
      for (Index j = 0; j <= i; ++j) {
        Packet square{};
        for (Index c = 0; c < e_; ++c) {
          const Packet gap = points_[i * e_ + c] - points_[j * e_ + c];
          square += gap * gap;
        }
        factor_[start_of(i) + j] = square;
      }
    }
    std::fill(factor_.begin() + start_of(size_), factor_.end(), Packet{});
    const bool is_rbf = std::isinf(p_.nu);
    for (std::size_t at = 0; at < factor_.size(); at += kInStep) {
      Packet s[kInStep], decay[kInStep];
      for (int i = 0; i < kInStep; ++i) {
        const Packet square = at_most<double>(factor_[at + i], 1e6);
        s[i] = is_rbf ? square / 2 : simd::sqrt<double>(2 * p_.nu * square);
        decay[i] = -std::numbers::log2e * at_most<double>(s[i], 100);  // no subnormal products
      }
      exp2_nonpositive<double>(decay);
      for (int i = 0; i < kInStep; ++i) {
        Packet value = p_.variance * decay[i], slope = value;
        if (p_.nu == 0.5) {
          slope = s[i] > 1e-9 ? value / s[i] : Packet{};
        } else if (p_.nu == 1.5) {
          slope *= 3, value *= 1 + s[i];
        } else if (p_.nu == 2.5) {
          slope *= (5.0 / 3) * (1 + s[i]), value *= 1 + s[i] + s[i] * s[i] * (1.0 / 3);
        }
        factor_[at + i] = value, slopes_[at + i] = slope;
      }
    }
    for (Index i = 0; i < size_; ++i) factor_[start_of(i) + i] += noises_[i];
  }

  static Packet dot(const Packet* a, const Packet* b, Index count) {
    Packet even{}, odd{};
    Index k = 0;
    for (; k + 1 < count; k += 2) even += a[k] * b[k], odd += a[k + 1] * b[k + 1];
    return k < count ? even + odd + a[k] * b[k] : even + odd;
  }

  // Cholesky, column by column. No pivot can truly be below its row's noise.
  void factorize() {
    for (Index j = 0; j < size_; ++j) {
      const Packet* const pivot_row = &factor_[start_of(j)];
      const Packet square = pivot_row[j] - dot(pivot_row, pivot_row, j);
      inverse_pivots_[j] = 1 / simd::sqrt<double>(square > noises_[j] ? square : noises_[j]);
      for (Index i = j + 1; i < size_; ++i) {
        Packet* const row = &factor_[start_of(i)];
        row[j] = (row[j] - dot(row, pivot_row, j)) * inverse_pivots_[j];
      }
    }
  }

  // Fills a_ and b_, and returns the prediction's error.
  Packet solve() {
    const Index last = size_ - 1;
    const Packet* const last_row = &factor_[start_of(last)];
    for (Index i = 0; i < last; ++i) {
      b_[i] = (y_[i] - dot(&factor_[start_of(i)], b_.data(), i)) * inverse_pivots_[i];
      a_[i] = -last_row[i];
    }
    const Packet error = y_[last] - dot(last_row, b_.data(), last);
    a_[last] = simd::broadcast(1.0), b_[last] = Packet{};
    for (Index i = last - 1; i >= 0; --i) {
      const Packet a = a_[i] *= inverse_pivots_[i], b = b_[i] *= inverse_pivots_[i];
      const Packet* const row = &factor_[start_of(i)];
      for (Index j = 0; j < i; ++j) a_[j] -= row[j] * a, b_[j] -= row[j] * b;
    }
    return error;
  }

  void add_metric_gradient(Index first) {
    std::fill(by_points_.begin(), by_points_.end(), Packet{});
    for (Index i = 0; i < size_; ++i) {
      for (Index j = 0; j < i; ++j) {
        const Packet weight = (a_[i] * b_[j] + a_[j] * b_[i]) * slopes_[start_of(i) + j];
        for (Index c = 0; c < e_; ++c) {
          const Packet pull = weight * (points_[j * e_ + c] - points_[i * e_ + c]);
          by_points_[i * e_ + c] += pull, by_points_[j * e_ + c] -= pull;
        }
      }
    }
    // The pulls sum to 0, so measuring x from the predicted row only avoids rounding.
    for (Index i = 0; i < size_ - 1; ++i) {
      for (Index k = 0; k < d_; ++k) {
        Packet offset;
        for (Index lane = 0; lane < kLanes; ++lane) {
          offset[lane] = p_.x(row_at(first, lane, i), k) - p_.x(row_at(first, lane, size_ - 1), k);
        }
        for (Index c = 0; c < e_; ++c) by_metric_[k * e_ + c] += offset * by_points_[i * e_ + c];
      }
    }
  }

  const LocalProblem& p_;
  const Matrix& z_;
  Index size_, d_, e_;
  std::vector<Packet> points_, y_, noises_, factor_, slopes_, inverse_pivots_, a_, b_;
  std::vector<Packet> by_points_, by_metric_;
};

}  // namespace

LocalLoss local_loss(const LocalProblem& p, Interrupt interrupt) {
  const Index n = p.x.rows(), count = p.groups.rows(), size = p.groups.cols();
  require(p.y.size() == n && p.weights.size() == n, "x, y and weights must have the same rows");
  require(count > 0 && size > 1 && (p.groups.array() >= 0 && p.groups.array() < n).all(),
          "each group needs at least two rows of x");
  require(p.nu == 0.5 || p.nu == 1.5 || p.nu == 2.5 || std::isinf(p.nu),
          "nu must be 0.5, 1.5, 2.5 or infinite");
  const Matrix z = product(p.x, p.metric);
  LocalLoss total{.by_metric = Matrix::Zero(p.x.cols(), z.cols()), .errors = Vector(count)};
  std::vector<LocalLoss> parts(ceil_div(count, kGroupsPerTask));
  const auto run_task = [&](Index task) {
    LaneSolver solver(p, z);
    const Index end = std::min(count, (task + 1) * kGroupsPerTask);
    for (Index first = task * kGroupsPerTask; first < end; first += LaneSolver::kLanes) {
      solver.add(first, parts[task], total.errors.data());
    }
    parts[task].by_metric = solver.by_metric();
  };
  parallel_for(std::ssize(parts), count * size * size * (size / 6.0 + 2 * z.cols() + 20), run_task,
               interrupt);
  for (const LocalLoss& part : parts) {
    total.value += part.value;
    total.by_log_variance += part.by_log_variance;
    total.by_log_noise += part.by_log_noise;
    total.by_metric += part.by_metric;
  }
  return total;
}

}  // namespace klrl
