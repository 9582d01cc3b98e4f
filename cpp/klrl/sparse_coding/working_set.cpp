#include "klrl/sparse_coding/working_set.hpp"

#include <algorithm>
#include <numeric>

#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/memory.hpp"

namespace klrl {

Indices WorkingSet::assign(const Indices& wanted) {
  std::vector<bool> missing(features_);
  for (const Index j : wanted) missing[j] = true;
  Indices old_slots(size()), moved(size(), -1);
  std::iota(old_slots.begin(), old_slots.end(), 0);
  const auto move = [&](Index from, Index to) {
    if (from == to) return;
    members_[to] = members_[from];
    old_slots[to] = old_slots[from];
    move_column(from, to);
  };
  for (Index slot = size() - 1; slot >= 0; --slot) {
    if (missing[members_[slot]]) {
      missing[members_[slot]] = false;
      continue;
    }
    // The last slot that gram_ covers fills a hole among those, and the last of all fills the rest.
    Index hole = slot;
    if (hole < gram_size_) {
      const Index last = --gram_size_;
      gram_.row(hole).head(last + 1) = gram_.row(last).head(last + 1);
      gram_.col(hole).head(last) = gram_.col(last).head(last);
      move(last, hole);
      hole = last;
    }
    move(size() - 1, hole);
    members_.pop_back();
  }
  const Index kept = size();
  for (Index slot = 0; slot < kept; ++slot) moved[old_slots[slot]] = slot;
  for (const Index j : wanted) {
    if (missing[j]) members_.push_back(j);
  }
  load(kept);
  return moved;
}

ConstMatrixRef WorkingSet::gram() {
  if (size() > gram_.rows()) {
    const Index capacity = std::min(size() * 5 / 4, features_);
    require_memory(8.0 * capacity * capacity, "the LASSO's Gram matrix");
    gram_.reshape(capacity, gram_stride(capacity), gram_size_, gram_size_);
  }
  if (gram_size_ < size()) add_gram_rows();
  gram_size_ = size();
  return gram_.topLeftCorner(size(), size());
}

}  // namespace klrl
