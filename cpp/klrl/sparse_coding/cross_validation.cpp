#include "klrl/sparse_coding/cross_validation.hpp"

#include <algorithm>
#include <optional>

#include "klrl/linalg/vector_ops.hpp"
#include "klrl/sparse_coding/design_solver.hpp"
#include "klrl/sparse_coding/moments.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace {

// With more folds than this, their moments would take too much memory, and too long to merge.
constexpr Index kMaxMergedFolds = 20;

// The test rows' residuals are found for as many alphas at once as have about this many values.
constexpr Index kResidualsAtOnce = 1 << 20;

Vector fold_weights(const Indices& rows, ConstVectorRef weights, Index n) {
  Vector counted = Vector::Zero(n);
  for (const Index i : rows) {
    require(i >= 0 && i < n, "cv names row ", i, ", but X has ", n, " rows");
    counted[i] += weights.size() > 0 ? weights[i] : 1;
  }
  require(
      (counted.array() != 0).any(),
      "cv has a fold whose training or test rows are none, or all have a sample_weight of zero");
  return counted;
}

// Whether each fold trains on just the rows that the others test.
bool folds_partition(const std::vector<LassoFold>& folds, Index n) {
  Vector tested = Vector::Zero(n);
  for (const LassoFold& fold : folds) tested += fold_weights(fold.test, Vector(), n);
  return std::ranges::all_of(folds, [&](const LassoFold& fold) {
    return fold_weights(fold.train, Vector(), n) + fold_weights(fold.test, Vector(), n) == tested;
  });
}

// A path's solutions, on the columns that any of them uses.
class CompactPath {
 public:
  explicit CompactPath(Index features) : slots_(features, -1) {}

  void add(const Vector& coef) {
    for (Index j = 0; j < coef.size(); ++j) {
      if (coef[j] != 0 && slots_[j] < 0) slots_[j] = std::ssize(used_), used_.push_back(j);
    }
    coefs_.push_back(coef(used_));
  }

  // On test rows that are centred on their own means. The intercept, fitted at the training means,
  // misses the mean of the test targets by (target_shift − shift·w), and that error adds in
  // squares. The shifts are the test means less the training means.
  Vector errors(const CentredData& test, const Vector& shift, double target_shift) const {
    const auto set = test.columns->working_set();
    set->assign(used_);
    const Vector used_shift = shift(used_);
    const Index n = test.rows.size(), count = std::ssize(coefs_);
    const Index span = std::max<Index>(kResidualsAtOnce / std::max(n, set->size()), 1);
    Vector errors(count);
    for (Index first = 0; first < count; first += span) {
      Matrix coefs = Matrix::Zero(std::min(span, count - first), set->size());
      for (Index k = 0; k < coefs.rows(); ++k) {
        coefs.row(k).head(coefs_[first + k].size()) = coefs_[first + k];
      }
      Matrix residuals = test.targets.replicate(coefs.rows(), 1);
      if (set->size() > 0) set->subtract(coefs, residuals);
      for (Index k = 0; k < coefs.rows(); ++k) {
        const double bias = target_shift - dot(used_shift.data(), coefs.row(k).data(), set->size());
        errors[first + k] =
            squared_norm(residuals.row(k).data(), n) / test.rows.weight() + bias * bias;
      }
    }
    return errors;
  }

 private:
  Indices slots_, used_;
  std::vector<Vector> coefs_;  // each on the columns that were in use by then
};

}  // namespace

LassoErrors cross_validate_lasso(const AnyDesign& x, ConstVectorRef y, ConstVectorRef weights,
                                 const std::vector<LassoFold>& folds, ConstVectorRef l1_ratios,
                                 ConstMatrixRef alphas, const LassoOptions& options) {
  const Index n = count_samples(x), p = count_features(x), count = std::ssize(folds);
  require(count > 0, "cv must give at least one fold");
  require(alphas.rows() == l1_ratios.size(), "each l1_ratio needs a row of alphas");
  require(weights.size() == 0 || weights.size() == n, "sample_weight has ", weights.size(),
          " values for ", n, " rows");
  const auto data_on = [&](const Indices& rows) {
    return std::make_unique<CentredData>(x, Matrix::Map(y.data(), 1, y.size()),
                                         fold_weights(rows, weights, n), options);
  };
  const Index paths = l1_ratios.size() * count;
  const double work = kWorkPerMove * paths * alphas.cols() * n * p;

  // Where it can, each row enters one Gram matrix, and a fold adds up those of the others.
  const bool by_moments = moments_are_cheaper(x, 1, alphas.cols());
  std::vector<std::optional<LassoMoments>> parts;
  if (by_moments && count > 1 && count <= kMaxMergedFolds && fits_in_memory(32.0 * count * p * p) &&
      folds_partition(folds, n)) {
    parts.resize(count);
    parallel_for(
        count, work, [&](Index f) { parts[f].emplace(*data_on(folds[f].test)); },
        options.interrupt);
  }

  Matrix errors(paths, alphas.cols());
  Vector worst_gaps = Vector::Constant(paths, -1);
  const auto solve_path = [&](Index task) {
    const Index ratio = task / count, f = task % count;
    LassoOptions path_options = options;
    path_options.l1_ratio = l1_ratios[ratio];
    const auto train = parts.empty() ? data_on(folds[f].train) : nullptr;
    std::optional<LassoMoments> moments;
    if (train && by_moments) moments.emplace(*train);
    for (Index other = 0; other < std::ssize(parts); ++other) {
      if (other == f) continue;
      if (moments) {
        moments->merge(*parts[other]);
      } else {
        moments = parts[other];
      }
    }
    const auto solver = moments ? moments->solver(0, Vector(), path_options)
                                : design_solver(*train, 0, Vector(), path_options);
    CompactPath path(p);
    for (Index a = 0; a < alphas.cols(); ++a) {
      if (options.interrupt == Interrupt::kPoll) check_interrupt();
      const LassoResult result = solver->solve(alphas(ratio, a));
      if (!result.converged) worst_gaps[task] = std::max(worst_gaps[task], result.gap);
      path.add(result.coef);
    }
    const auto test = data_on(folds[f].test);
    errors.row(task) = path.errors(
        *test, test->columns->means() - (train ? train->columns->means() : moments->means),
        test->target_means[0] - (train ? train->target_means : moments->target_means)[0]);
  };
  parallel_for(paths, work, solve_path, options.interrupt);
  return {std::move(errors), worst_gaps.maxCoeff()};
}

}  // namespace klrl
