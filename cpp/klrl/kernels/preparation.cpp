#include "klrl/kernels/preparation.hpp"

#include <numbers>

#include "klrl/kernels/tile.hpp"

namespace klrl {
namespace {

// The expansion repays preparing the points from these sizes on.
constexpr Index kMinExpandedPoints = 128, kMinExpandedColumns = 2;

// The greatest |(x − centre)/ℓ|². The expansion adds about that many ulp to a value's error.
template <class T>
constexpr double kMaxSquaredRadius = std::is_same_v<T, float> ? 8 : 64;

// With fewer columns than these, most of the time is in the exponential.
constexpr Index kMinEmbeddedPeriods = 3, kMinEmbeddedLengths = 16;

// In multiply-adds: the cost of embedding a coordinate, of a sine, and of starting at all.
constexpr double kWorkToEmbed = 20, kWorkOfSine = 16, kWorkToStart = 1e5;

// The multiply-adds that embedding saves, for n and m points of d columns.
double saved_work(const Kernel& kernel, double n, double m, Index d) {
  const Kernel::Node& node = kernel.node();
  if (node.kind == Kernel::Kind::kCustom) return -INFINITY;
  if (!node.formula) {
    return saved_work(node.operands[0], n, m, d) + saved_work(node.operands[1], n, m, d);
  }
  const Index columns = node.columns_read(d);
  const bool periodic = node.period > 0;
  const double per_pair = periodic ? kWorkOfSine * columns * (columns >= kMinEmbeddedPeriods)
                                   : columns * (node.inverse_length.size() >= kMinEmbeddedLengths);
  return per_pair * n * m - (periodic ? 4 : 1) * kWorkToEmbed * columns * (n + m);
}

// The square of the unit that Kernel::expanded() reads, or 0 if this kernel has no such form.
// Matérn 1/2 has a corner at r = 0, where it would show the square root of r²'s error.
double expansion_rate(const Kernel::Node& node) {
  using std::numbers::log2e;
  // A moderate variance cannot take a value out of T's normal range.
  if (node.variance < 1e-15 || node.variance > 1e15) return 0;
  if (std::isinf(node.nu) || node.period > 0) return log2e;
  return node.nu > 1 ? 4 * node.nu * (log2e * log2e) : 0;
}

}  // namespace

template <class T>
Preparation<T>::Preparation(const Kernel& kernel, Strided<const T> near, Index others)
    : plain_(kernel) {
  const double rate = expansion_rate(kernel.node());
  const bool embeds = saved_work(kernel, near.rows, others, near.cols) > kWorkToStart;
  const bool large = std::min(near.rows, others) >= kMinExpandedPoints &&
                     kernel.node().columns_read(near.cols) >= kMinExpandedColumns;
  if (!embeds && !(large && rate > 0)) return;
  const Kernel form = embed(kernel, near, rate > 0 ? std::sqrt(rate) : 1);
  if (embeds) embedded_ = form;
  if (large && rate > 0) expanded_ = form.expanded();
  max_half_norm_ = rate / 2 * kMaxSquaredRadius<T>;
}

template <class T>
Kernel Preparation<T>::embed(const Kernel& kernel, Strided<const T> near, double unit) {
  if (kernel.node().formula) {
    const Embedding<T>& embedding = embeddings_.emplace_back(kernel, near, unit);
    return embedding.form(std::exchange(columns_, columns_ + embedding.size()));
  }
  auto node = std::make_shared<Kernel::Node>();
  node->kind = kernel.node().kind;
  for (const Kernel& part : kernel.node().operands)
    node->operands.push_back(embed(part, near, unit));
  return Kernel(std::move(node));
}

template <class T>
Form Preparation<T>::prepare(Strided<const T> points, PackedPoints<T>& out) const {
  out.resize(columns(), points.rows);
  for (Index first = 0; const Embedding<T>& embedding : embeddings_) {
    if (!embedding.write(points, out, first)) return Form::kPlain;
    first += embedding.size();
  }
  if (expanded_ && write_half_norms(out) <= max_half_norm_) return Form::kExpanded;
  return embedded_ ? Form::kEmbedded : Form::kPlain;
}

template class Preparation<float>;
template class Preparation<double>;

}  // namespace klrl
