#include "klrl/sparse_coding/working_set.hpp"

#include <algorithm>

#include "klrl/linalg/dense.hpp"
#include "klrl/support/memory.hpp"

namespace klrl {

void WorkingSet::hold(const Indices& wanted) {
  std::vector<bool> missing(x_.features());
  for (const Index j : wanted) missing[j] = true;
  for (Index slot = size() - 1; slot >= 0; --slot) {
    if (missing[members_[slot]]) {
      missing[members_[slot]] = false;
    } else {
      drop(slot);
    }
  }
  reserve(std::ssize(wanted));
  const Index kept = size();
  for (Index j = 0; j < x_.features(); ++j) {
    if (missing[j]) members_.push_back(j);
  }
  copy_columns(kept);

  const Index added = size() - kept;
  const ConstMatrixRef fresh = columns_.middleRows(kept, added);
  gram_.block(kept, 0, added, size()).setZero();
  add_product(gram_.block(kept, 0, added, kept), 1, fresh, columns_.topRows(kept), Product::kABt,
              interrupt_);
  add_gram(gram_.block(kept, kept, added, added), 1, fresh, Product::kABt, interrupt_);
  gram_.block(0, kept, kept, added) = gram_.block(kept, 0, added, kept).transpose();
}

void WorkingSet::drop(Index slot) {
  const Index last = size() - 1;
  members_[slot] = members_[last];
  columns_.row(slot) = columns_.row(last);
  gram_.row(slot).head(size()) = gram_.row(last).head(size());
  gram_.col(slot).head(last) = gram_.col(last).head(last);
  members_.pop_back();
}

void WorkingSet::reserve(Index count) {
  if (count <= gram_.rows()) return;
  const Index capacity = std::min(2 * count, x_.features());
  require_memory(8.0 * capacity * (capacity + x_.samples()), "the LASSO's working set");
  Matrix more_columns = large_matrix(capacity, x_.samples()),
         more_gram = large_matrix(capacity, capacity);
  if (size() > 0) more_columns.topRows(size()) = columns();
  more_gram.topLeftCorner(size(), size()) = gram();
  columns_ = std::move(more_columns);
  gram_ = std::move(more_gram);
}

void WorkingSet::copy_columns(Index first_slot) {
  if (x_.transposed) {
    for (Index slot = first_slot; slot < size(); ++slot) {
      columns_.row(slot) = x_.values.row(members_[slot]);
    }
    return;
  }
  constexpr Index kRowsAtOnce = 16;  // fills whole cache lines of each copy
  for (Index top = 0; top < x_.samples(); top += kRowsAtOnce) {
    const Index rows = std::min(kRowsAtOnce, x_.samples() - top);
    for (Index slot = first_slot; slot < size(); ++slot) {
      columns_.row(slot).segment(top, rows) = x_.values.col(members_[slot]).segment(top, rows);
    }
  }
}

}  // namespace klrl
