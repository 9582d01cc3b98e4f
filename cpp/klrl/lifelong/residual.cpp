#include "klrl/lifelong/residual.hpp"

#include <optional>

#include "klrl/linalg/dense.hpp"
#include "klrl/pruning/komp.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

// Fits what a task's policy lacks on the task's own points, in units of the tolerance.
class ResidualFit {
 public:
  ResidualFit(const TaskSummary& task, double ridge, const Vector& tolerance)
      : task_(task),
        dictionary_(task.dictionary()),
        ridge_(ridge),
        tolerance_(tolerance),
        features_(dictionary_.features(task.states())),
        factor_(task.hessian(features_, ridge)) {
    require(tolerance.size() == task.actions().cols() && (tolerance.array() > 0).all(),
            "the tolerance needs a positive value for each action");
    require(cholesky(factor_), "the task's Hessian is not positive definite");
  }

  // What it lacks is given twice: by its values at the task's states, and by its whitened weights
  // on the task's points. Nothing is returned if all those points together miss the tolerance.
  std::optional<Skill> approximate(Matrix values, Matrix weights) const {
    values *= tolerance_.cwiseInverse().asDiagonal();
    weights *= tolerance_.cwiseInverse().asDiagonal();
    Matrix best = ridge_ * weights;
    add_product(best, 1, features_, Matrix(task_.weights().asDiagonal() * values), Product::kAtB);
    cholesky_solve(factor_, best);
    add_product(values, -1, features_, best);
    const double squared_error = task_.weights().dot(values.rowwise().squaredNorm()) +
                                 ridge_ * (best - weights).squaredNorm();
    if (squared_error >= 1) return std::nullopt;

    if (dictionary_.size() == 0) return Skill{{}, dictionary_.points(), best};

    // With H = RᵀR, the H-norm of Σ αⱼ·k(xⱼ, ·) is |Σ αⱼ·Rψⱼ|: KOMP with the linear kernel.
    const Matrix embedded = product(factor_, dictionary_.upper()).transpose();
    const Kernel linear(State().set("kind", "linear").set("variance", 1.0));
    const Pruned pruned =
        komp(linear, embedded, dictionary_.coefficients(best), std::sqrt(1 - squared_error));
    return Skill{{},
                 dictionary_.points()(pruned.indices, Eigen::placeholders::all),
                 pruned.weights * tolerance_.asDiagonal()};
  }

  Skill whole_policy() const {
    const Matrix& weights = task_.policy_weights();
    return approximate(product(features_, weights), weights)
        .value_or(Skill{{}, dictionary_.points(), task_.coefficients()});
  }

 private:
  const TaskSummary& task_;
  const Dictionary& dictionary_;
  double ridge_;
  Vector tolerance_;
  Matrix features_, factor_;
};

}  // namespace

Skill fit_skill(const SkillLibrary& library, const TaskSummary& task, double ridge,
                const Vector& tolerance) {
  const Vector code = library.code(task);
  const Matrix shared = combine_atoms(library.atom_coefficients(), code);
  const ResidualFit fit(task, ridge, tolerance);
  const std::optional<Skill> residual = fit.approximate(
      task.actions() - library.pool().evaluate(task.states(), shared),
      task.policy_weights() - task.dictionary().project_expansion(library.pool().points(), shared));
  Skill skill = residual ? *residual : fit.whole_policy();
  skill.code = residual ? code : Vector::Zero(code.size());
  return skill;
}

Skill prune_policy(const TaskSummary& task, double ridge, const Vector& tolerance) {
  return ResidualFit(task, ridge, tolerance).whole_policy();
}

}  // namespace klrl
