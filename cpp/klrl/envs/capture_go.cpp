#include "klrl/envs/capture_go.hpp"

#include <algorithm>

namespace klrl {
namespace {

constexpr Index kGoPass = go::kPointCount;

void write_go_board(go::Board board, double* out) {
  for (int i = 0; i < go::kPointCount; ++i) {
    out[i] = static_cast<int>(board.own >> i & 1) - static_cast<int>(board.other >> i & 1);
  }
}

void write_go_mask(go::Points moves, ActionMask& legal) {
  legal.assign(kGoPass + 1, 1);
  for (int i = 0; i < go::kPointCount; ++i) legal[i] = moves >> i & 1;
}

}  // namespace

CaptureGo::CaptureGo(bool tactical)
    : CopyableEnvironment(discrete_spaces(go::kPointCount, kGoPass + 1, true)),
      tactical_(tactical) {}

void CaptureGo::start(std::uint64_t seed) {
  random_ = Random(seed);
  board_ = {};
  observe();
}

Outcome CaptureGo::advance(const double* action) {
  const Outcome outcome = play_round(static_cast<Index>(action[0]));
  observe();
  return outcome;
}

Outcome CaptureGo::play_round(Index action) {
  constexpr Outcome kWin{.reward = 1, .terminated = true}, kLoss{.reward = -1, .terminated = true};
  if (!legal_[action]) return kLoss;
  const go::Board before = board_;
  if (action != kGoPass) board_ = board_.played(go::point(action));
  if (board_.other != before.other) return kWin;

  const go::Points own = board_.own, move = reply();
  if (!move) return {.terminated = action == kGoPass};
  board_ = board_.flipped().played(move).flipped();
  return board_.own != own ? kLoss : Outcome{};
}

go::Points CaptureGo::reply() {
  const go::Board board = board_.flipped();
  go::Points moves = board.legal_moves();
  if (tactical_) {
    const auto escapes = [&](go::Points move) { return board.played(move).liberties(move) > 1; };
    go::Points urgent = board.capturing_moves();
    if (!urgent) urgent = go::Board::filter(board_.capturing_moves(), escapes);
    if (urgent) moves = urgent;
  }
  for (Index skipped = random_.below(std::popcount(moves)); skipped > 0; --skipped) {
    moves &= moves - 1;
  }
  return go::lowest(moves);
}

void CaptureGo::observe() {
  write_go_board(board_, observation_.data());
  write_go_mask(board_.legal_moves(), legal_);
}

void CaptureGo::afterstates(const double* observation, MatrixRef out, ActionMask& legal) const {
  go::Board board;
  for (int i = 0; i < go::kPointCount; ++i) {
    if (observation[i] > 0) board.own |= go::point(i);
    if (observation[i] < 0) board.other |= go::point(i);
  }
  write_go_mask(board.legal_moves(), legal);
  double* const unchanged = &out(kGoPass, 0);
  write_go_board(board, unchanged);
  const go::Points captures = board.capturing_moves();
  for (int i = 0; i < go::kPointCount; ++i) {
    if (captures & go::point(i)) {
      write_go_board(board.played(go::point(i)), &out(i, 0));
    } else if (legal[i]) {
      std::copy_n(unchanged, go::kPointCount, &out(i, 0));
      out(i, i) = 1;
    }
  }
}

}  // namespace klrl
