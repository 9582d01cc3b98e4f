#include "klrl/gp/kd_tree.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"
#include "klrl/support/simd.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {

// One query. Candidates collect in a list, which is cut to the best whenever it has doubled.
class KdTree::Search {
 public:
  Search(const KdTree& tree, const double* x, Index count)
      : tree_(tree), x_(tree.dimension()), count_(count) {
    // A query is drawn in so far that its squared distances cannot overflow.
    for (Index c = 0; c < x_.size(); ++c) x_[c] = std::fmin(std::fmax(x[c], -1e120), 1e120);
    found_.resize(2 * count + kLeafSize);
  }

  void visit(Index index) {
    const Node& node = tree_.nodes_[index];
    if (node.is_leaf()) return scan(node);
    std::pair near{distance_to_box(index + 1), index + 1};
    std::pair far{distance_to_box(node.right), node.right};
    if (far < near) std::swap(near, far);
    if (near.first < bound_) visit(near.second);
    if (far.first < bound_) visit(far.second);
  }

  void write(Index* rows) {
    cut();
    std::sort(found_.begin(), found_.begin() + count_);
    for (Index j = 0; j < count_; ++j) rows[j] = tree_.order_[found_[j].second];
  }

 private:
  using Packet = simd::Packet<double>;
  static constexpr Index kLanes = simd::kLanes<double>, kPackets = 8;

  double distance_to_box(Index node) const {
    const Index d = x_.size();
    const double *low = tree_.boxes_.row(node).data(), *high = low + d;
    const auto squared_gap = [](auto below, auto above) {
      const auto gap = below > above ? below : above;
      return gap > 0 ? gap * gap : decltype(gap){};
    };
    Packet sums{};
    Index c = 0;
    for (; c + kLanes <= d; c += kLanes) {
      const Packet x = simd::load(&x_[c]);
      sums += squared_gap(simd::load(low + c) - x, x - simd::load(high + c));
    }
    double sum = simd::sum<double>(sums);
    for (; c < d; ++c) sum += squared_gap(low[c] - x_[c], x_[c] - high[c]);
    return sum;
  }

  void scan(const Node& leaf) {
    const double* const coordinates = tree_.leaves_.row(leaf.first / kLeafSize * x_.size()).data();
    for (Index start = 0; start < leaf.last - leaf.first; start += kPackets * kLanes) {
      Packet sums[kPackets];
      simd::clear(sums);
      for (Index c = 0; c < x_.size(); ++c) {
#pragma GCC unroll 8
        for (Index p = 0; p < kPackets; ++p) {
          const Packet gap = simd::load(coordinates + c * kLeafSize + start + p * kLanes) - x_[c];
          sums[p] += gap * gap;
        }
      }
      Packet least = sums[0];
      for (const Packet sum : sums) least = sum < least ? sum : least;
      bool any = false;
      for (Index lane = 0; lane < kLanes; ++lane) any |= least[lane] < bound_;
      if (!any) continue;
      double squares[kPackets * kLanes];
      std::memcpy(squares, sums, sizeof squares);
      const Index first = leaf.first + start;
      for (Index j = 0; j < std::min(kPackets * kLanes, leaf.last - first); ++j) {
        found_[held_] = {squares[j], first + j};
        held_ += squares[j] < bound_;
      }
    }
    if (held_ >= (std::isinf(bound_) ? count_ : 2 * count_)) cut();
  }

  void cut() {
    std::nth_element(found_.begin(), found_.begin() + count_ - 1, found_.begin() + held_);
    bound_ = found_[count_ - 1].first;
    held_ = count_;
  }

  const KdTree& tree_;
  Vector x_;
  Index count_, held_ = 0;
  double bound_ = std::numeric_limits<double>::infinity();  // a squared distance
  std::vector<std::pair<double, Index>> found_;
};

KdTree::KdTree(ConstMatrixRef points) : order_(points.rows()) {
  require(points.size() > 0 && (points.array().abs() < 1e120).all(),
          "a neighbour search needs at least one point, with coordinates below 1e120");
  require_memory(9.0 * points.size(), "the neighbour search");
  const Index leaves = ceil_div(size(), kLeafSize);
  boxes_.resize(2 * leaves - 1, 2 * points.cols());
  leaves_.setZero(leaves * points.cols(), kLeafSize);
  std::iota(order_.begin(), order_.end(), 0);
  build(points, 0, size());
}

void KdTree::build(ConstMatrixRef points, Index first, Index last) {
  const Index index = std::ssize(nodes_), d = dimension();
  nodes_.push_back({first, last, 0});
  const auto begin = order_.begin();
  if (nodes_[index].is_leaf()) {
    std::sort(begin + first, begin + last);  // nth_element's order differs between libraries
    auto leaf = leaves_.block(first / kLeafSize * d, 0, d, last - first);
    for (Index i = first; i < last; ++i) leaf.col(i - first) = points.row(order_[i]);
    boxes_.row(index) << leaf.rowwise().minCoeff().transpose(),
        leaf.rowwise().maxCoeff().transpose();
    return;
  }

  // The cut is across the column in which a sample of the points varies most.
  Matrix sample(kLeafSize, d);
  for (Index i = 0; i < kLeafSize; ++i) {
    sample.row(i) = points.row(order_[first + i * (last - first) / kLeafSize]);
  }
  Index widest;
  (sample.rowwise() - sample.colwise().mean()).colwise().squaredNorm().maxCoeff(&widest);
  const Index middle = first + ceil_div(last - first, kLeafSize) / 2 * kLeafSize;
  {
    std::vector<std::pair<double, Index>> keys;
    keys.reserve(last - first);
    for (Index i = first; i < last; ++i) keys.emplace_back(points(order_[i], widest), order_[i]);
    std::nth_element(keys.begin(), keys.begin() + (middle - first), keys.end());
    for (Index i = first; i < last; ++i) order_[i] = keys[i - first].second;
  }
  check_interrupt();
  build(points, first, middle);
  const Index right = nodes_[index].right = std::ssize(nodes_);
  build(points, middle, last);
  boxes_.row(index) << boxes_.row(index + 1).head(d).cwiseMin(boxes_.row(right).head(d)),
      boxes_.row(index + 1).tail(d).cwiseMax(boxes_.row(right).tail(d));
}

double KdTree::work_per_search() const { return std::min(size(), Index{20'000}) * dimension(); }

void KdTree::nearest(const double* x, Index count, Index* rows) const {
  Search search(*this, x, count);
  search.visit(0);
  search.write(rows);
}

MatrixOf<Index> KdTree::nearest(ConstMatrixRef x, Index count, Interrupt interrupt) const {
  require(x.cols() == dimension(), "the queries have ", x.cols(), " columns, expected ",
          dimension());
  require(count > 0 && count <= size(), "cannot find ", count, " neighbours among ", size());
  require_memory(8.0 * x.rows() * count, "the neighbours");
  MatrixOf<Index> rows(x.rows(), count);
  parallel_for(
      x.rows(), x.rows() * work_per_search(),
      [&](Index i) { nearest(x.row(i).data(), count, rows.row(i).data()); }, interrupt);
  return rows;
}

}  // namespace klrl
