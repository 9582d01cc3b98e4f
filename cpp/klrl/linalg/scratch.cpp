#include "klrl/linalg/scratch.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

namespace klrl {
namespace {

constexpr Index kMinSpareValues = 1 << 14;  // malloc serves smaller blocks well
constexpr Index kMaxSpareValues = 1 << 23;

thread_local std::array<Vector, 16> spare_blocks;  // the newest first

Vector take_block(Index size) {
  if (size < kMinSpareValues) return Vector(size);
  for (Vector& spare : spare_blocks) {
    if (size <= spare.size() && spare.size() <= size * 3 / 2) return std::exchange(spare, {});
  }
  Vector block(size);
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t kHugePage = 2 << 20;
  const auto start = reinterpret_cast<std::uintptr_t>(block.data());
  if (const std::uintptr_t bytes = size * sizeof(double); bytes > kHugePage) {
    const std::uintptr_t offset = start % getpagesize();
    madvise(reinterpret_cast<void*>(start - offset), bytes + offset, MADV_HUGEPAGE);
  }
#endif
  return block;
}

void return_block(Vector block) {
  if (block.size() < kMinSpareValues || block.size() > kMaxSpareValues) return;
  for (auto spare = spare_blocks.begin(); spare != spare_blocks.end() && block.size() > 0;
       ++spare) {
    spare->swap(block);
  }
  Index total = 0;
  for (Vector& spare : spare_blocks) {
    if ((total += spare.size()) > kMaxSpareValues) spare.resize(0);
  }
}

}  // namespace

ScratchMatrix::ScratchMatrix(Index rows, Index cols) : Map(nullptr, 0, 0) { reshape(rows, cols); }

ScratchMatrix::~ScratchMatrix() { return_block(std::move(block_)); }

void ScratchMatrix::reshape(Index rows, Index cols, Index kept_rows, Index kept_cols) {
  if (cols == this->cols() && block_.size() >= kMaxSpareValues) {
    block_.conservativeResize(rows * cols);  // realloc moves large blocks without a second copy
  } else {
    Vector block = take_block(rows * cols);
    Map(block.data(), rows, cols).topLeftCorner(kept_rows, kept_cols) =
        topLeftCorner(kept_rows, kept_cols);
    block_.swap(block);
    return_block(std::move(block));
  }
  new (static_cast<Map*>(this)) Map(block_.data(), rows, cols);  // Eigen's way to move a map
}

}  // namespace klrl
