// Large, short-lived matrices. Faulting fresh pages in can cost as much as the arithmetic on them,
// so they ask for huge pages, and a thread keeps a few blocks (64 MB at most) for its next call.
#pragma once

#include "klrl/support/types.hpp"

namespace klrl {

// Its values start uninitialised.
class ScratchMatrix : public Eigen::Map<Matrix> {
 public:
  explicit ScratchMatrix(Index rows = 0, Index cols = 0);
  ScratchMatrix(const ScratchMatrix&) = delete;
  ~ScratchMatrix();

  // Takes a new shape, and keeps the top left corner of the given size.
  void reshape(Index rows, Index cols, Index kept_rows = 0, Index kept_cols = 0);

 private:
  Vector block_;
};

}  // namespace klrl
