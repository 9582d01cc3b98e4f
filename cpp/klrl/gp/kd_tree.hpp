// Exact nearest neighbours, by a k-d tree whose leaves are scanned a register at a time.
#pragma once

#include "klrl/support/interrupt.hpp"
#include "klrl/support/types.hpp"

namespace klrl {

class KdTree {
 public:
  explicit KdTree(ConstMatrixRef points);

  Index size() const { return std::ssize(order_); }
  Index dimension() const { return boxes_.cols() / 2; }

  // Writes the rows of the `count` points nearest to x, nearest first. It checks nothing.
  void nearest(const double* x, Index count, Index* rows) const;

  // The same for each row of x (n × d), as n × count.
  MatrixOf<Index> nearest(ConstMatrixRef x, Index count, Interrupt interrupt) const;

  // About how many multiply-adds a search takes.
  double work_per_search() const;

 private:
  static constexpr Index kLeafSize = 64;

  struct Node {
    Index first, last;  // its points in order_; `first` is a multiple of kLeafSize
    Index right;        // the second child. The first one is the next node
    bool is_leaf() const { return last - first <= kLeafSize; }
  };
  class Search;

  void build(ConstMatrixRef points, Index first, Index last);

  Indices order_;
  std::vector<Node> nodes_;
  Matrix boxes_;   // for each node, the lowest coordinates of its points and then the highest
  Matrix leaves_;  // for each leaf, d rows of kLeafSize coordinates
};

}  // namespace klrl
