#include "klrl/sparse_coding/working_set.hpp"

#include <algorithm>

#include "klrl/linalg/dense.hpp"
#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/memory.hpp"

namespace klrl {
namespace {

// Pages cost nothing until they are written, so the columns start with room for this many values.
constexpr Index kInitialColumnValues = 1 << 21;

// A design this narrow is held whole for good, and packing it would cost more than its products.
constexpr Index kMaxGramByDots = 16;

}  // namespace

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
  const Index kept = size(), n = x_.samples();
  for (Index j = 0; j < x_.features(); ++j) {
    if (missing[j]) members_.push_back(j);
  }
  if (!x_.transposed) copy_columns(kept);
  squared_norms_.conservativeResize(size());
  for (Index slot = kept; slot < size(); ++slot) {
    squared_norms_[slot] = squared_norm(column(slot), n);
  }
}

ConstMatrixRef WorkingSet::gram() {
  if (size() > gram_.rows()) {
    const Index capacity = std::min(size() * 5 / 4, x_.features());
    require_memory(8.0 * capacity * capacity, "the LASSO's Gram matrix");
    gram_.reshape(capacity, capacity, known_, known_);
  }
  if (x_.features() <= kMaxGramByDots) {
    for (; known_ < size(); ++known_) add_gram_row_by_dots();
  } else if (known_ < size()) {
    add_gram_rows();
  }
  return gram_.topLeftCorner(size(), size());
}

void WorkingSet::add_gram_row_by_dots() {
  for (Index first = 0; first <= known_; first += 4) {
    const auto slot = [&](Index offset) { return std::min(first + offset, known_); };
    const auto sums =
        dot_rows<4, double>({column(slot(0)), column(slot(1)), column(slot(2)), column(slot(3))},
                            column(known_), x_.samples());
    for (Index r = 0; r < 4; ++r) gram_(known_, slot(r)) = gram_(slot(r), known_) = sums[r];
  }
}

void WorkingSet::add_gram_rows() {
  if (x_.transposed) copy_columns(known_);
  const Index added = size() - known_;
  const ConstMatrixRef fresh = copies_.middleRows(known_, added);
  gram_.block(0, known_, size(), added).setZero();
  add_product(gram_.block(0, known_, known_, added), 1, copies_.topRows(known_), fresh,
              Product::kABt, interrupt_);
  add_gram(gram_.block(known_, known_, added, added), 1, fresh, Product::kABt, interrupt_);
  gram_.block(known_, 0, added, known_) = gram_.block(0, known_, known_, added).transpose();
  known_ = size();
}

void WorkingSet::drop(Index slot) {
  if (slot < known_) {
    const Index last = --known_;
    gram_.row(slot).head(last + 1) = gram_.row(last).head(last + 1);
    gram_.col(slot).head(last) = gram_.col(last).head(last);
    move(last, slot, true);
    slot = last;
  }
  move(size() - 1, slot, !x_.transposed);
  members_.pop_back();
}

void WorkingSet::move(Index from, Index to, bool with_copy) {
  if (from == to) return;
  members_[to] = members_[from];
  squared_norms_[to] = squared_norms_[from];
  if (with_copy) copies_.row(to) = copies_.row(from);
}

void WorkingSet::copy_columns(Index first_slot) {
  if (const Index n = x_.samples(); size() > copies_.rows()) {
    const Index capacity =
        std::min(std::max(size() * 3 / 2, kInitialColumnValues / n), x_.features());
    require_memory(8.0 * capacity * n, "the LASSO's working set");
    copies_.reshape(capacity, n, first_slot, copies_.cols());
  }
  if (x_.transposed) {
    for (Index slot = first_slot; slot < size(); ++slot) {
      copies_.row(slot) = x_.values.row(members_[slot]);
    }
    return;
  }
  constexpr Index kRowsAtOnce = 16;  // fills whole cache lines of each copy
  for (Index top = 0; top < x_.samples(); top += kRowsAtOnce) {
    const Index rows = std::min(kRowsAtOnce, x_.samples() - top);
    for (Index slot = first_slot; slot < size(); ++slot) {
      copies_.row(slot).segment(top, rows) = x_.values.col(members_[slot]).segment(top, rows);
    }
  }
}

}  // namespace klrl
