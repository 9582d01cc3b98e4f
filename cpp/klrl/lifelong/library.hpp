// The skill library L: K atoms over a shared pool of points, with each task's policy θ ≈ Ls.
//
//   minimise  meanₜ (|Lsₜ − θₜ|²_Hₜ + μ|sₜ|₁) + λ|L|²        (the paper's equation 8)
//
// The paper is Mowakeaa, Kim and Emge, "Kernel-based lifelong policy gradient reinforcement
// learning". Actions are measured in units of `scale`, so μ and λ do not depend on the problem's
// units. Codes are not stored: they follow from the library and a task's summary, and are never
// stale.
#pragma once

#include "klrl/lifelong/task_summary.hpp"

namespace klrl {

using Tasks = std::vector<const TaskSummary*>;

class SkillLibrary {
 public:
  struct Settings {
    Index atoms;
    double sparsity;        // μ
    double regularization;  // λ
    double ridge;           // ρ, in each Hessian
  };

  // Empty, with all atoms zero. `scale` has one positive value an action.
  SkillLibrary(Kernel kernel, Index dimension, Vector scale, const Settings& settings);
  explicit SkillLibrary(const State& state);
  State state() const;

  const Dictionary& pool() const { return pool_; }
  Index actions() const { return scale_.size(); }

  // Coefficients on the pool in the actions' own units, points × (atoms · actions).
  Matrix atom_coefficients() const;

  // Equation 24: the task's points and states join the pool, if novel enough. No atom changes.
  void grow(const TaskSummary& task, double novelty, Index max_size);
  // Sets the first zero atom, if there is one, to the task's policy.
  void seed_atom(const TaskSummary& task);
  // Draws the atoms' weights on pool points `first` onwards from N(0, 1).
  void randomise(Index first, std::uint64_t seed);

  Vector code(const TaskSummary& task) const;  // equation 22
  double objective(const Tasks& tasks) const;  // equation 8

  // Equation 23, with η = step/(a bound on the curvature), which is stable for step < 2.
  void sgd_step(const TaskSummary& task, double step);

  // `rounds` times: codes all tasks, then solves (mean ssᵀ ⊗ H + λI)·vec L = vec(mean Hθsᵀ) by
  // at most `iterations` of conjugate gradients from the present L.
  void refit(const Tasks& tasks, Index rounds, Index iterations);

  // Equations 25 to 27: KOMP on the pool, within `tolerance`·|L|, then the projection.
  void prune(double tolerance, Index max_size);

 private:
  // A task's loss as a function of its code: sᵀ·gram·s − 2s·target + norm.
  struct CodeProblem {
    Matrix gram;
    Vector target;
    double norm;
  };
  // And as a function of a policy W on the pool: tr(WᵀHW − 2WᵀB) + norm.
  struct PolicyProblem {
    Matrix hessian, target;
    double norm;
  };

  CodeProblem code_problem(const TaskSummary& task) const;
  CodeProblem code_problem(const PolicyProblem& problem) const;
  PolicyProblem policy_problem(const TaskSummary& task) const;
  Vector solve(const CodeProblem& problem) const;
  void solve_atoms(const std::vector<PolicyProblem>& problems, const Matrix& codes,
                   Index iterations);

  Matrix scaled(const Matrix& actions) const;
  Matrix projected_policy(const TaskSummary& task) const;
  double squared_norm(const TaskSummary& task) const;
  void require_compatible(const TaskSummary& task) const;

  Dictionary pool_;
  Vector scale_;
  Settings settings_;
  Matrix atoms_;  // whitened; column k·actions + a is atom k's action a
};

// Σₖ codeₖ · atomₖ, for atoms side by side in blocks of columns.
Matrix combine_atoms(const Matrix& atoms, ConstVectorRef code);

}  // namespace klrl
