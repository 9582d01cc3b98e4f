#include "klrl/support/random.hpp"

#include <array>

namespace klrl {
namespace {

std::uint64_t splitmix(std::uint64_t z) {
  z += 0x9e3779b97f4a7c15ULL;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL;
  return z ^ (z >> 31);
}

// A multiplicative hash whose key moves on at every use.
struct RollingHash {
  std::uint32_t key, step;

  std::uint32_t operator()(std::uint32_t value) {
    value ^= key;
    key *= step;
    value *= key;
    return value ^ (value >> 16);
  }
};

// numpy.random.SeedSequence(seed).generate_state(4, uint64).
std::array<std::uint64_t, 4> seed_sequence(std::uint64_t seed) {
  RollingHash absorb{0x43b0d7e5, 0x931e8875}, emit{0x8b51f9dd, 0x58f38ded};
  std::array<std::uint32_t, 4> pool{static_cast<std::uint32_t>(seed),
                                    static_cast<std::uint32_t>(seed >> 32), 0, 0};
  for (auto& word : pool) word = absorb(word);
  for (int from = 0; from < 4; ++from) {
    for (int to = 0; to < 4; ++to) {
      if (from == to) continue;
      const std::uint32_t mixed = 0xca01f9dd * pool[to] - 0x4973f715 * absorb(pool[from]);
      pool[to] = mixed ^ (mixed >> 16);
    }
  }
  std::array<std::uint64_t, 4> words{};
  for (int i = 0; i < 8; ++i) words[i / 2] |= std::uint64_t{emit(pool[i % 4])} << (32 * (i % 2));
  return words;
}

}  // namespace

std::uint64_t derive_seed(std::uint64_t seed, std::uint64_t stream) {
  return splitmix(splitmix(seed) + stream) >> 1;
}

Random::Random(std::uint64_t seed) {
  const auto words = seed_sequence(seed);
  increment_ = (Wide{words[2]} << 64 | words[3]) << 1 | 1;
  advance();
  state_ += Wide{words[0]} << 64 | words[1];
  advance();
}

}  // namespace klrl
