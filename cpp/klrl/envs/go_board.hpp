// The rules of 5 × 5 Go up to the first capture, on bit sets: bit 5·row + column is a point.
#pragma once

#include <bit>
#include <cstdint>

namespace klrl::go {

using Points = std::uint32_t;

constexpr int kSide = 5, kPointCount = kSide * kSide;
constexpr Points kAllPoints = (Points{1} << kPointCount) - 1;

constexpr Points point(int index) { return Points{1} << index; }
constexpr Points lowest(Points set) { return set & -set; }

constexpr Points neighbours(Points set) {
  constexpr Points kLeftEdge = 0b00001'00001'00001'00001'00001, kRightEdge = kLeftEdge << 4;
  return ((set & ~kRightEdge) << 1 | (set & ~kLeftEdge) >> 1 | set << kSide | set >> kSide) &
         kAllPoints;
}

// The stones that are joined to `seeds`, a subset of them.
constexpr Points connected(Points seeds, Points stones) {
  while (const Points more = neighbours(seeds) & stones & ~seeds) seeds |= more;
  return seeds;
}

// A position, seen by the player to move.
struct Board {
  Points own = 0, other = 0;

  Points empty() const { return kAllPoints & ~(own | other); }
  Board flipped() const { return {other, own}; }

  // Those of `stones`, all of one colour, whose group has a liberty.
  Points alive(Points stones) const { return connected(neighbours(empty()) & stones, stones); }

  // After a stone on the empty point `move` and its captures, still seen by the same player.
  Board played(Points move) const {
    const Board placed{own | move, other};
    return {placed.own, placed.alive(other)};
  }

  int liberties(Points own_stone) const {
    return std::popcount(neighbours(connected(own_stone, own)) & empty());
  }

  // The members of `moves` that pass `test`.
  template <class Test>
  static Points filter(Points moves, Test test) {
    Points kept = 0;
    for (; moves; moves &= moves - 1) kept |= test(lowest(moves)) ? lowest(moves) : 0;
    return kept;
  }

  // Empty points, but for suicides. Only a point with no empty neighbour can be one.
  Points legal_moves() const {
    const Points open = empty() & neighbours(empty());
    return open |
           filter(empty() & ~open, [&](Points move) { return played(move).liberties(move) > 0; });
  }

  Points capturing_moves() const {
    return filter(empty() & neighbours(other),
                  [&](Points move) { return played(move).other != other; });
  }
};

}  // namespace klrl::go
