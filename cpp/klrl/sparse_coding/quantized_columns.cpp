#include "klrl/sparse_coding/quantized_columns.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace {

// An entry is an integer level times its column's step. Two levels share a 32-bit word, and a shift
// takes either out. Word i of a column of 2h rows holds rows i and h + i.
using LevelWords = simd::Packet<std::int32_t>;
constexpr Index kWordLanes = simd::kLanes<std::int32_t>;
constexpr double kTopLevel = 32767;

constexpr Index kQuantizedAtOnce = 32, kQuantizedPerTask = 256, kLevelDotsAtOnce = 4;

// Sums move from float32 to float64 after this many terms a lane, which bounds their rounding.
constexpr Index kFloatTerms = 64;

// Σ level·v over a column's words, for a few columns.
void level_dots(const std::array<const std::int32_t*, kLevelDotsAtOnce>& columns, const float* v,
                Index words, double* sums) {
  for (Index first = 0; first < words; first += kFloatTerms * kWordLanes) {
    simd::Packet<float> low[kLevelDotsAtOnce], high[kLevelDotsAtOnce];
    simd::clear(low);
    simd::clear(high);
    for (Index i = first; i < std::min(first + kFloatTerms * kWordLanes, words); i += kWordLanes) {
#pragma GCC unroll 4
      for (Index c = 0; c < kLevelDotsAtOnce; ++c) {
        __builtin_prefetch(columns[c] + i + kLevelDotsAtOnce * words, 0, 2);  // the next few
        const LevelWords both = simd::load(columns[c] + i);
        low[c] +=
            __builtin_convertvector(both << 16 >> 16, simd::Packet<float>) * simd::load(v + i);
        high[c] +=
            __builtin_convertvector(both >> 16, simd::Packet<float>) * simd::load(v + words + i);
      }
    }
#pragma GCC unroll 4
    for (Index c = 0; c < kLevelDotsAtOnce; ++c) sums[c] += simd::sum<float>(low[c] + high[c]);
  }
}

}  // namespace

QuantizedColumns::QuantizedColumns(Index samples, Index features, const Source& source,
                                   Interrupt interrupt)
    : samples_(samples),
      stride_(round_up(samples, 32)),
      interrupt_(interrupt),
      storage_(features, stride_ / 4),
      steps_(features) {
  const auto quantize_span = [&](Index task) {
    const Index end = std::min((task + 1) * kQuantizedPerTask, features);
    ScratchMatrix workspace(kQuantizedAtOnce, samples);
    for (Index first = task * kQuantizedPerTask; first < end; first += kQuantizedAtOnce) {
      const ConstMatrixRef columns =
          source(first, workspace.topRows(std::min(kQuantizedAtOnce, end - first)));
      for (Index k = 0; k < columns.rows(); ++k) quantize_column(first + k, columns.row(k).data());
    }
  };
  parallel_for(ceil_div(features, kQuantizedPerTask), kWorkPerMove * samples * features,
               quantize_span, interrupt);
}

void QuantizedColumns::quantize_column(Index j, const double* column) {
  const double largest =
      all_finite(column, samples_) ? Vector::Map(column, samples_).cwiseAbs().maxCoeff() : INFINITY;
  steps_[j] = std::max(largest / kTopLevel, std::numeric_limits<double>::min());
  // Adding 1.5·2⁵² rounds to a whole number, which is then the sum's lowest bits.
  const auto level = [=, scale = 1 / steps_[j]](Index i) {
    return std::bit_cast<std::uint64_t>(column[i] * scale + 0x1.8p52);
  };
  const Index words = stride_ / 2, pairs = std::max<Index>(samples_ - words, 0);
  char* const out = reinterpret_cast<char*>(storage_.row(j).data());
  const auto store = [=](Index i, std::uint32_t word) { std::memcpy(out + 4 * i, &word, 4); };
  constexpr Index kRun = 2 * simd::kLineValues;
  Index i = 0;
  for (; i + kRun <= pairs; i += kRun) {
    for (Index line = 0; line < 2 * kRun; line += simd::kLineValues) {  // of the next column
      __builtin_prefetch(column + samples_ + 2 * i + line, 0, 2);
    }
    std::uint32_t run[kRun];
    for (Index k = 0; k < kRun; ++k) run[k] = (level(i + k) & 0xffff) | level(words + i + k) << 16;
    std::memcpy(out + 4 * i, run, sizeof run);
  }
  for (; i < pairs; ++i) store(i, (level(i) & 0xffff) | level(words + i) << 16);
  for (; i < words; ++i) store(i, i < samples_ ? level(i) & 0xffff : 0);
}

double QuantizedColumns::correlate(const Vector& residual, Vector& out) const {
  const double unit = std::max(residual.cwiseAbs().maxCoeff(), std::numeric_limits<double>::min());
  VectorOf<float> v = VectorOf<float>::Zero(stride_);
  v.head(samples_) = (residual / unit).cast<float>();
  const Index p = steps_.size();
  const auto correlate_span = [&](Index task) {
    const Index end = std::min((task + 1) * kQuantizedPerTask, p);
    for (Index j = task * kQuantizedPerTask; j < end; j += kLevelDotsAtOnce) {
      std::array<const std::int32_t*, kLevelDotsAtOnce> columns;
      for (Index c = 0; c < kLevelDotsAtOnce; ++c) {
        columns[c] =
            reinterpret_cast<const std::int32_t*>(storage_.row(std::min(j + c, p - 1)).data());
      }
      double sums[kLevelDotsAtOnce] = {};
      level_dots(columns, v.data(), stride_ / 2, sums);
      for (Index c = 0; c < kLevelDotsAtOnce && j + c < end; ++c) {
        out[j + c] = sums[c] * unit * steps_[j + c];
      }
    }
  };
  parallel_for(ceil_div(p, kQuantizedPerTask), 0.5 * samples_ * p, correlate_span, interrupt_);
  // An entry is off by half a step. Float32 adds at most (kFloatTerms + 8)·2⁻²⁴ of the top level,
  // which is a seventh of a step.
  return 0.7 * steps_.maxCoeff() * residual.lpNorm<1>();
}

}  // namespace klrl
