// Seeded random numbers that are the same on every platform.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include "klrl/support/types.hpp"

namespace klrl {

// An independent 63-bit seed for each (seed, stream).
std::uint64_t derive_seed(std::uint64_t seed, std::uint64_t stream);

// PCG64 seeded as numpy.random.default_rng(seed) is, so uniform() repeats its random(). A built-in
// environment therefore starts where Gymnasium's does for the same seed.
class Random {
 public:
  explicit Random(std::uint64_t seed = 0);

  std::uint64_t bits() {
    advance();
    const auto folded =
        static_cast<std::uint64_t>(state_ >> 64) ^ static_cast<std::uint64_t>(state_);
    const auto rotation = static_cast<unsigned>(state_ >> 122);
    return (folded >> rotation) | (folded << (-rotation & 63));
  }
  double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }
  double uniform(double low, double high) { return low + (high - low) * uniform(); }
  Index below(Index bound) { return static_cast<Index>(Wide{bits()} * bound >> 64); }
  double normal() {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

 private:
  using Wide = unsigned __int128;

  void advance() {
    constexpr Wide kMultiplier = Wide{2549297995355413924ULL} << 64 | 4865540595714422341ULL;
    state_ = state_ * kMultiplier + increment_;
  }

  Wide state_ = 0, increment_ = 0;
};

// What an agent's episode draws from. It depends only on the agent's seed and the episode's
// number, so no generator has to be saved.
struct EpisodeSeed {
  EpisodeSeed(std::uint64_t seed, Index episode)
      : reset(derive_seed(seed, std::uint64_t{2} * episode) >> 31),
        exploration(derive_seed(seed, std::uint64_t{2} * episode + 1)) {}

  std::uint64_t reset;  // 32 bits, which is all that some environments accept
  std::uint64_t exploration;
};

}  // namespace klrl
