#include "klrl/kernels/expansion.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "klrl/kernels/tile.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

// Preparing the points repays itself from these sizes on.
constexpr Index kMinExpandedPoints = 128, kMinExpandedColumns = 2;

// The greatest |(x − centre)/ℓ|². The expansion adds about that many ulp to a value's error.
template <class T>
constexpr double kMaxSquaredRadius = std::is_same_v<T, float> ? 8 : 64;

// Rows are prepared in batches of this many values, which stay in cache.
constexpr Index kPreparedValues = 1 << 17;

// Moves points to the coordinates that Kernel::expanded() reads.
template <class T>
class Expansion {
 public:
  Expansion(const Kernel& kernel, ConstMatrixRefOf<T> x, ConstMatrixRefOf<T> y)
      : node_(kernel.node()), columns_(node_.columns_read(y.cols())), packed_(columns_ + 1) {
    require_matching_points(kernel, x.cols(), y.cols());
    // Matérn 1/2 has a corner at r = 0, where it would show the square root of r²'s error.
    const double rate = std::isinf(node_.nu) ? std::numbers::log2e
                        : node_.nu > 1       ? 4 * node_.nu * kSquaredLog2e
                                             : 0;
    // A moderate variance cannot take a value out of T's normal range.
    if (rate == 0 || std::min(x.rows(), y.rows()) < kMinExpandedPoints ||
        columns_ < kMinExpandedColumns || node_.variance < 1e-15 || node_.variance > 1e15) {
      return;
    }
    limit_ = rate / 2 * kMaxSquaredRadius<T>;
    scales_ = (std::sqrt(rate) * node_.inverse_length)
                  .replicate(columns_ / node_.inverse_length.size(), 1)
                  .transpose()
                  .template cast<T>();
    centre_.setZero(columns_);
    for (Index i = 0; i < y.rows(); ++i) with_row(y, i, [&](const auto& row) { centre_ += row; });
    centre_ /= static_cast<T>(y.rows());
    packed_ = PackedPoints<T>(columns_ + 1, y.rows());
    for (Index first = 0; first < y.rows(); first += batch_rows()) {
      if (!prepare(y.middleRows(first, std::min(batch_rows(), y.rows() - first)))) return;
      packed_.write_rows(first, prepared_);
    }
    usable_ = true;
  }

  bool usable() const { return usable_; }
  Index batch_rows() const { return round_up(kPreparedValues / columns_ + 1, 4 * kRowsPerTask); }
  const PackedPoints<T>& packed() const { return packed_; }
  const MatrixOf<T>& prepared() const { return prepared_; }

  // False if a point lies too far out.
  bool prepare(ConstMatrixRefOf<T> points) {
    prepared_.resize(points.rows(), columns_ + 1);
    for (Index i = 0; i < points.rows(); ++i) {
      with_row(points, i, [&](const auto& row) {
        prepared_.row(i).head(columns_) = (row - centre_).cwiseProduct(scales_);
      });
    }
    write_half_norms<T>(prepared_);
    return (prepared_.col(columns_).array() <= limit_).all();
  }

 private:
  static constexpr double kSquaredLog2e = std::numbers::log2e * std::numbers::log2e;

  template <class Body>
  void with_row(const ConstMatrixRefOf<T>& points, Index i, Body body) const {
    if (node_.dims.empty()) return body(points.row(i));
    body(points.row(i)(node_.dims));
  }

  const Kernel::Node& node_;
  const Index columns_;
  bool usable_ = false;
  T limit_ = 0;
  Eigen::RowVectorX<T> centre_, scales_;
  MatrixOf<T> prepared_;
  PackedPoints<T> packed_;
};

// Calls body(kernel, rows of x, packed y, first row) over x, in whichever form is accurate.
template <class T, class Body>
void in_best_form(const Kernel& kernel, const ConstMatrixRefOf<T>& x, const ConstMatrixRefOf<T>& y,
                  bool in_one_call, Body body) {
  Index first = 0;
  if (Expansion<T> expansion(kernel, x, y); expansion.usable()) {
    const Index batch = in_one_call ? x.rows() : expansion.batch_rows();
    while (expansion.prepare(x.middleRows(first, std::min(batch, x.rows() - first)))) {
      body(kernel.expanded(), expansion.prepared(), expansion.packed(), first);
      if ((first += batch) >= x.rows()) return;
    }
  }
  body(kernel, x.bottomRows(x.rows() - first), PackedPoints<T>(y), first);
}

}  // namespace

template <class T>
void bulk_gram(const Kernel& kernel, ConstMatrixRefOf<T> x, ConstMatrixRefOf<T> y,
               MatrixRefOf<T> out, Interrupt interrupt) {
  require(out.rows() == x.rows(), "out must have ", x.rows(), " rows");
  const bool symmetric = x.data() == y.data() && x.rows() == y.rows();
  in_best_form<T>(kernel, x, y, symmetric,
                  [&](const Kernel& form, ConstMatrixRefOf<T> rows, const PackedPoints<T>& packed,
                      Index first) {
                    gram<T>(form, rows, packed, out.middleRows(first, rows.rows()), interrupt,
                            symmetric);
                  });
}

template <class T>
MatrixOf<T> bulk_gram_product(const Kernel& kernel, ConstMatrixRefOf<T> x, ConstMatrixRefOf<T> y,
                              ConstMatrixRefOf<T> weights, Interrupt interrupt) {
  require_memory(2.0 * sizeof(T) * x.rows() * weights.cols(), "the product");
  MatrixOf<T> out;
  in_best_form<T>(kernel, x, y, false,
                  [&](const Kernel& form, ConstMatrixRefOf<T> rows, const PackedPoints<T>& packed,
                      Index first) {
                    MatrixOf<T> part = gram_product<T>(form, rows, packed, weights, interrupt);
                    if (rows.rows() == x.rows()) return out.swap(part);
                    out.resize(x.rows(), weights.cols());
                    out.middleRows(first, rows.rows()) = part;
                  });
  return out;
}

#define KLRL_INSTANTIATE_BULK(T)                                                      \
  template void bulk_gram<T>(const Kernel&, ConstMatrixRefOf<T>, ConstMatrixRefOf<T>, \
                             MatrixRefOf<T>, Interrupt);                              \
  template MatrixOf<T> bulk_gram_product<T>(const Kernel&, ConstMatrixRefOf<T>,       \
                                            ConstMatrixRefOf<T>, ConstMatrixRefOf<T>, Interrupt);
KLRL_INSTANTIATE_BULK(float)
KLRL_INSTANTIATE_BULK(double)

}  // namespace klrl
