#include "klrl/lifelong/library.hpp"

#include "klrl/dictionary/pivoting.hpp"
#include "klrl/linalg/dense.hpp"
#include "klrl/pruning/komp.hpp"
#include "klrl/sparse_coding/lasso.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/random.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

// The tolerances of the LASSO for a code, and of conjugate gradients for the atoms.
constexpr double kCodeGap = 1e-10;
constexpr Index kCodeIterations = 500;
constexpr double kAtomResidual = 1e-20;  // squared, relative to the right-hand side

double frobenius_dot(const Matrix& a, const Matrix& b) { return dot(a.data(), b.data(), a.size()); }

// atoms += policy · codeᵀ, the adjoint of combine_atoms.
void add_to_atoms(Matrix& atoms, const Matrix& policy, ConstVectorRef code) {
  for (Index k = 0; k < code.size(); ++k) {
    if (code[k] != 0) atoms.middleCols(k * policy.cols(), policy.cols()) += code[k] * policy;
  }
}

// (rows · actions) × atoms, so that one product sums over rows and actions alike.
Matrix stack_actions(const Matrix& atoms, Index actions) {
  Matrix stacked(atoms.rows() * actions, atoms.cols() / actions);
  for (Index i = 0; i < atoms.rows(); ++i) {
    for (Index j = 0; j < atoms.cols(); ++j) {
      stacked(i * actions + j % actions, j / actions) = atoms(i, j);
    }
  }
  return stacked;
}

// ⟨atomₖ, policy⟩ for each k.
Vector atom_products(const Matrix& atoms, const Matrix& policy) {
  return product(stack_actions(atoms, policy.cols()),
                 Eigen::Map<const Matrix>(policy.data(), policy.size(), 1), Product::kAtB);
}

// ⟨leftₖ, rightₗ⟩ for each pair of atoms.
Matrix atom_gram(const Matrix& left, const Matrix& right, Index actions) {
  const Matrix gram =
      product(stack_actions(left, actions), stack_actions(right, actions), Product::kAtB);
  return (gram + gram.transpose()) / 2;
}

}  // namespace

Matrix combine_atoms(const Matrix& atoms, ConstVectorRef code) {
  const Index actions = atoms.cols() / code.size();
  Matrix policy = Matrix::Zero(atoms.rows(), actions);
  for (Index k = 0; k < code.size(); ++k) {
    if (code[k] != 0) policy += code[k] * atoms.middleCols(k * actions, actions);
  }
  return policy;
}

SkillLibrary::SkillLibrary(Kernel kernel, Index dimension, Vector scale, const Settings& settings)
    : pool_(std::move(kernel), dimension), scale_(std::move(scale)), settings_(settings) {
  require(actions() > 0 && (scale_.array() > 0).all(), "the action scale must be positive");
  require(settings.atoms > 0 && settings.sparsity >= 0 && settings.regularization > 0 &&
              settings.ridge > 0,
          "the library's settings must be positive");
  require_memory(8.0 * settings.atoms * settings.atoms * actions(), "the library");
  atoms_.resize(0, settings.atoms * actions());
}

SkillLibrary::SkillLibrary(const State& state)
    : SkillLibrary(Kernel(state.child("pool").child("kernel")),
                   state.child("pool").matrix("points").cols(), state.vector("scale"),
                   {state.count("n_atoms"), state.real("sparsity"), state.real("regularization"),
                    state.real("ridge")}) {
  pool_ = Dictionary(state.child("pool"));
  atoms_ = state.matrix("atoms", pool_.size(), atoms_.cols());
}

State SkillLibrary::state() const {
  return State()
      .set_child("pool", pool_.state())
      .set("scale", scale_)
      .set("atoms", atoms_)
      .set("n_atoms", settings_.atoms)
      .set("sparsity", settings_.sparsity)
      .set("regularization", settings_.regularization)
      .set("ridge", settings_.ridge);
}

Matrix SkillLibrary::atom_coefficients() const {
  return pool_.coefficients(atoms_ * scale_.replicate(settings_.atoms, 1).asDiagonal());
}

void SkillLibrary::require_compatible(const TaskSummary& task) const {
  require(task.states().cols() == pool_.dimension() && task.actions().cols() == actions(),
          "the task's observations or actions do not match the library's");
}

Matrix SkillLibrary::scaled(const Matrix& actions) const {
  return actions * scale_.cwiseInverse().asDiagonal();
}

Matrix SkillLibrary::projected_policy(const TaskSummary& task) const {
  return scaled(pool_.project_expansion(task.dictionary().points(), task.coefficients()));
}

// |θ|²_H.
double SkillLibrary::squared_norm(const TaskSummary& task) const {
  return task.weights().dot(scaled(task.actions()).rowwise().squaredNorm()) +
         settings_.ridge * scaled(task.policy_weights()).squaredNorm();
}

void SkillLibrary::grow(const TaskSummary& task, double novelty, Index max_size) {
  require_compatible(task);
  const ConstMatrixRef points = task.dictionary().points();
  Matrix candidates(points.rows() + task.states().rows(), pool_.dimension());
  candidates << points, task.states();
  admit_pivots(pool_, candidates, novelty, max_size, Interrupt::kPoll);
  atoms_.conservativeResizeLike(Matrix::Zero(pool_.size(), atoms_.cols()));
}

void SkillLibrary::seed_atom(const TaskSummary& task) {
  require_compatible(task);
  for (Index k = 0; k < settings_.atoms; ++k) {
    if (auto atom = atoms_.middleCols(k * actions(), actions()); atom.isZero(0)) {
      atom = projected_policy(task);
      return;
    }
  }
}

void SkillLibrary::randomise(Index first, std::uint64_t seed) {
  Random random(seed);
  for (Index i = std::max<Index>(first, 0); i < atoms_.rows(); ++i) {
    for (double& weight : atoms_.row(i)) weight = random.normal();
  }
}

SkillLibrary::CodeProblem SkillLibrary::code_problem(const TaskSummary& task) const {
  require_compatible(task);
  const Matrix values = pool_.evaluate(task.states(), pool_.coefficients(atoms_));
  const Matrix weighted = task.weights().asDiagonal() * values;
  return {atom_gram(weighted, values, actions()) +
              settings_.ridge * atom_gram(atoms_, atoms_, actions()),
          atom_products(weighted, scaled(task.actions())) +
              settings_.ridge * atom_products(atoms_, projected_policy(task)),
          squared_norm(task)};
}

SkillLibrary::CodeProblem SkillLibrary::code_problem(const PolicyProblem& problem) const {
  return {atom_gram(product(problem.hessian, atoms_), atoms_, actions()),
          atom_products(atoms_, problem.target), problem.norm};
}

SkillLibrary::PolicyProblem SkillLibrary::policy_problem(const TaskSummary& task) const {
  require_compatible(task);
  const Matrix features = pool_.features(task.states());
  Matrix target = settings_.ridge * projected_policy(task);
  add_product(target, 1, features, Matrix(task.weights().asDiagonal() * scaled(task.actions())),
              Product::kAtB);
  return {task.hessian(features, settings_.ridge), std::move(target), squared_norm(task)};
}

Vector SkillLibrary::solve(const CodeProblem& problem) const {
  // With one sample, LASSO's objective is half of equation 22's when alpha = μ/2.
  return lasso_gram(problem.gram, problem.target, settings_.sparsity / 2, problem.norm, 1, Vector(),
                    {.tol = kCodeGap, .max_iterations = kCodeIterations})
      .coef;
}

Vector SkillLibrary::code(const TaskSummary& task) const { return solve(code_problem(task)); }

double SkillLibrary::objective(const Tasks& tasks) const {
  double total = 0;
  for (const TaskSummary* task : tasks) {
    const CodeProblem problem = code_problem(*task);
    const Vector code = solve(problem), gram_code = product(problem.gram, as_column(code));
    total += code.dot(gram_code - 2 * problem.target) + problem.norm +
             settings_.sparsity * code.lpNorm<1>();
    check_interrupt();
  }
  return total / tasks.size() + settings_.regularization * atoms_.squaredNorm();
}

void SkillLibrary::sgd_step(const TaskSummary& task, double step) {
  const Vector code = this->code(task);
  const Matrix policy = combine_atoms(atoms_, code);
  const Matrix errors =
      pool_.evaluate(task.states(), pool_.coefficients(policy)) - scaled(task.actions());
  const Matrix gradient =  // H(Ls − θ)
      pool_.project_expansion(task.states(), Matrix(task.weights().asDiagonal() * errors)) +
      settings_.ridge * (policy - projected_policy(task));
  // λ_max(H) ≤ Σ wᵢ·k(xᵢ, xᵢ) + ρ
  const double curvature =
      task.weights().dot(gram_diagonal<double>(pool_.kernel(), task.states())) + settings_.ridge;
  // Bounding |s|² from below keeps a task with a tiny code from shrinking the whole library.
  const double eta =
      step / (curvature * std::max(code.squaredNorm(), 1.0) + settings_.regularization);
  atoms_ *= 1 - settings_.regularization * eta;
  add_to_atoms(atoms_, -eta * gradient, code);
}

void SkillLibrary::refit(const Tasks& tasks, Index rounds, Index iterations) {
  require(!tasks.empty(), "refitting needs a task");
  require_memory(8.0 * tasks.size() * pool_.size() * pool_.size(), "the tasks' Hessians");
  std::vector<PolicyProblem> problems;
  for (const TaskSummary* task : tasks) {
    problems.push_back(policy_problem(*task));
    check_interrupt();
  }
  Matrix codes(problems.size(), settings_.atoms);
  for (Index round = 0; round < rounds; ++round) {
    for (Index t = 0; t < codes.rows(); ++t) {
      codes.row(t) = solve(code_problem(problems[t]));
      check_interrupt();
    }
    solve_atoms(problems, codes, iterations);
  }
}

// Preconditioned conjugate gradients. For K atoms, M points and T tasks, factorising the system
// would cost (K·M)³, and applying it costs T·M². The preconditioner is (mean ssᵀ) ⊗ (mean H).
void SkillLibrary::solve_atoms(const std::vector<PolicyProblem>& problems, const Matrix& codes,
                               Index iterations) {
  const Index m = pool_.size(), atoms = settings_.atoms;
  const double share = 1.0 / codes.rows(), lambda = settings_.regularization;
  // An atom that no task uses solves to exactly zero, which frees it for the next task.
  for (Index k = 0; k < atoms; ++k) {
    if (codes.col(k).isZero(0)) atoms_.middleCols(k * actions(), actions()).setZero();
  }

  Matrix right_side = Matrix::Zero(m, atoms_.cols()), mean_hessian = Matrix::Zero(m, m);
  for (Index t = 0; t < codes.rows(); ++t) {
    add_to_atoms(right_side, share * problems[t].target, codes.row(t));
    mean_hessian += share * problems[t].hessian;
  }
  Matrix mean_outer = lambda / std::sqrt(settings_.ridge) * Matrix::Identity(atoms, atoms);
  add_gram(mean_outer, share, codes);
  mean_outer.diagonal() *= 1 + 1e-10;
  const Matrix inverse_outer = solve_positive(mean_outer, Matrix::Identity(atoms, atoms));
  require(cholesky(mean_hessian, Interrupt::kPoll), "the tasks' Hessians are not finite");

  const auto apply = [&](const Matrix& direction) {
    Matrix image = lambda * direction;
    for (Index t = 0; t < codes.rows(); ++t) {
      const Matrix hessian_policy =
          product(problems[t].hessian, combine_atoms(direction, codes.row(t)));
      add_to_atoms(image, share * hessian_policy, codes.row(t));
      check_interrupt();
    }
    return image;
  };
  const auto precondition = [&](Matrix residual) {
    cholesky_solve(mean_hessian, residual);
    Matrix mixed(m, residual.cols());
    for (Index k = 0; k < atoms; ++k) {
      mixed.middleCols(k * actions(), actions()) = combine_atoms(residual, inverse_outer.row(k));
    }
    return mixed;
  };

  const double tolerance = kAtomResidual * frobenius_dot(right_side, precondition(right_side));
  Matrix residual = right_side - apply(atoms_), direction = precondition(residual);
  double squared_residual = frobenius_dot(residual, direction);  // in the preconditioner's norm
  for (Index iteration = 0; iteration < iterations && squared_residual > tolerance; ++iteration) {
    const Matrix image = apply(direction);
    const double length = squared_residual / frobenius_dot(direction, image);
    atoms_ += length * direction;
    residual -= length * image;
    const Matrix preconditioned = precondition(residual);
    const double previous =
        std::exchange(squared_residual, frobenius_dot(residual, preconditioned));
    direction = preconditioned + squared_residual / previous * direction;
  }
}

void SkillLibrary::prune(double tolerance, Index max_size) {
  const Pruned pruned = komp(pool_.kernel(), pool_.points(), pool_.coefficients(atoms_),
                             tolerance * atoms_.norm(), max_size, Interrupt::kPoll);
  if (std::ssize(pruned.indices) == pool_.size()) return;
  Dictionary kept(pool_.kernel(), pool_.dimension());
  kept.admit_in_order(Matrix(pool_.points()(pruned.indices, Eigen::placeholders::all)), 0, max_size,
                      Interrupt::kPoll);
  atoms_ = product(kept.change_of_basis(pool_), atoms_);
  pool_ = std::move(kept);
}

}  // namespace klrl
