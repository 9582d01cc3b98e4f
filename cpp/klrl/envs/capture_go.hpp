// 5 × 5 Go in which the first capture wins. The agent moves first, and the opponent replies within
// the step. Observation: 1 for the agent's stones, −1 for the opponent's. Action 25 passes.
#pragma once

#include "klrl/envs/environment.hpp"
#include "klrl/envs/go_board.hpp"
#include "klrl/support/random.hpp"

namespace klrl {

class CaptureGo : public CopyableEnvironment<CaptureGo> {
 public:
  // A tactical opponent captures if it can, else escapes atari if it can, else plays at random.
  explicit CaptureGo(bool tactical);

  void afterstates(const double* observation, MatrixRef out, ActionMask& legal) const override;

 private:
  void start(std::uint64_t seed) override;
  Outcome advance(const double* action) override;
  Outcome play_round(Index action);
  go::Points reply();  // empty for a pass
  void observe();

  bool tactical_;
  go::Board board_;
  Random random_;
};

}  // namespace klrl
