// An environment made of a user's compiled functions. All that changes lives in a state array owned
// here, and random numbers are handed in, so copies are independent and a seed repeats an episode.
#pragma once

#include "klrl/envs/environment.hpp"
#include "klrl/support/random.hpp"

namespace klrl {

class CallbackEnvironment : public CopyableEnvironment<CallbackEnvironment> {
 public:
  // What the functions return. 0 is a failure, since Cython and numba return it after an exception.
  enum Status { kRunning = 1, kTerminated = 2, kTruncated = 3 };

  struct Callbacks {
    int (*reset)(const double* parameters, const double* random, double* state,
                 double* observation);
    int (*step)(const double* parameters, const double* random, const double* action, double* state,
                double* observation, double* reward);
    // These two may be null.
    int (*legal_actions)(const double* parameters, const double* state, unsigned char* legal);
    int (*afterstates)(const double* parameters, const double* observation, double* afterstates,
                       unsigned char* legal);
    std::shared_ptr<void> owner;  // keeps their code loaded
  };

  CallbackEnvironment(Callbacks callbacks, Spaces spaces, Vector parameters, Index state_size,
                      Index random_size);

  void afterstates(const double* observation, MatrixRef out, ActionMask& legal) const override;

 private:
  void start(std::uint64_t seed) override;
  Outcome advance(const double* action) override;
  void prepare_call();
  void find_legal_actions();

  Callbacks callbacks_;
  Vector parameters_, state_, uniforms_;
  Random random_;
};

}  // namespace klrl
