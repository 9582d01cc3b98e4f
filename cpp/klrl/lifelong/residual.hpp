// A task's residual: what its policy needs beside the shared atoms. It is fitted to a tolerance,
// so no change of the library can make the task's policy worse than that.
#pragma once

#include "klrl/lifelong/library.hpp"

namespace klrl {

// The policy Ls + Σ k(pointsᵢ, ·)·coefficientsᵢ.
struct Skill {
  Vector code;
  Matrix points, coefficients;
};

// The task's code, and as few of its own points as keep the policy within `tolerance` (one value
// an action) of the task's, as a root mean square under its Hessian with this `ridge`. If the atoms
// cannot help, the code is zero, so the tolerance is always met.
Skill fit_skill(const SkillLibrary& library, const TaskSummary& task, double ridge,
                const Vector& tolerance);

// The same with no atoms: the task's whole policy, pruned as far as the tolerance allows.
Skill prune_policy(const TaskSummary& task, double ridge, const Vector& tolerance);

}  // namespace klrl
