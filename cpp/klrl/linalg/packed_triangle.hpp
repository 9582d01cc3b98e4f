// Forward substitution on the register tile of panel.hpp.
#pragma once

#include "klrl/linalg/panel.hpp"
#include "klrl/linalg/scratch.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl::panel {

// The last rows of a lower-triangular T, or all of them, as strips of kRows rows that end at the
// diagonal, whose entries are stored as reciprocals.
class PackedTriangle {
 public:
  explicit PackedTriangle(Strided<const double> lower, Interrupt interrupt = Interrupt::kDefer)
      : skipped_(lower.cols - lower.rows), values_(1, strip_start(round_up(lower.rows, kRows))) {
    const auto pack_strip = [&](Index top) {
      const Index rows = std::min(kRows, lower.rows - top), depth = skipped_ + top;
      double* const strip = values_.data() + strip_start(top);
      pack<kRows>(lower.block(top, 0, rows, depth).transposed(), strip);
      double* const corner = strip + depth * kRows;
      std::fill_n(corner, kRows * kRows, 0.0);
      for (Index r = 0; r < rows; ++r) {
        for (Index k = 0; k < r; ++k) corner[k * kRows + r] = *lower.at(top + r, depth + k);
        corner[r * kRows + r] = 1 / *lower.at(top + r, depth + r);
      }
    };
    constexpr Index kTaskStrips = 16;  // so that threads seldom share a page
    const Index strips = ceil_div(lower.rows, kRows);
    parallel_for(
        ceil_div(strips, kTaskStrips), kWorkPerMove * values_.size(),
        [&](Index task) {
          for (Index i = task * kTaskStrips; i < std::min(strips, (task + 1) * kTaskStrips); ++i) {
            pack_strip(i * kRows);
          }
        },
        interrupt);
  }

  // known += the strip at `top`, over columns [first, first + depth), times `depth` solved rows.
  template <int Packets, bool Fetches = false>
  [[gnu::always_inline]] void add_known(Index top, Index first, Index depth, const double* panel,
                                        Sums<Packets>& known, Upcoming upcoming = {}) const {
    const double* rows[kRows];
    for (Index r = 0; r < kRows; ++r) rows[r] = at(top, first) + r;
    multiply<Packets, Fetches>(rows, kRows, panel, depth, known, kWidth, upcoming);
  }

  // Writes a strip's first `rows` unknowns to `panel`, once all the rows above are `known`.
  template <int Packets>
  [[gnu::always_inline]] void substitute(Index top, Index rows, const double* given,
                                         Index given_step, Sums<Packets>& known,
                                         double* panel) const {
    const double* const corner = at(top, skipped_ + top);
#pragma GCC unroll 8
    for (Index r = 0; r < kRows; ++r) {
      for (int p = 0; p < Packets && r < rows; ++p) {
        const auto solved =
            (simd::load(given + r * given_step + p * kLanes) - known[r][p]) * corner[r * kRows + r];
        simd::store(panel + r * kWidth + p * kLanes, solved);
        for (Index s = r + 1; s < kRows; ++s) known[s][p] += corner[r * kRows + s] * solved;
      }
    }
  }

 private:
  Index strip_start(Index top) const { return top * skipped_ + top * (top + kRows) / 2; }
  const double* at(Index top, Index column) const {
    return values_.data() + strip_start(top) + column * kRows;
  }

  Index skipped_;  // T's rows before those held
  ScratchMatrix values_;
};

}  // namespace klrl::panel
