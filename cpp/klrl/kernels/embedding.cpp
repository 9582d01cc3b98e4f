#include "klrl/kernels/embedding.hpp"

#include <numeric>

#include "klrl/kernels/elementary.hpp"

namespace klrl {

template <class T>
Embedding<T>::Embedding(const Kernel& basic, Strided<const T> near, double unit)
    : node_(&basic.node()), columns_(node_->columns_read(near.cols)), unit_(unit) {
  const Vector& inverse = node_->inverse_length;
  if (inverse.size() == 0) return;
  scales_.resize(columns_);
  for (Index k = 0; k < columns_; ++k) scales_[k] = unit * node_->inverse_length_of(k);
  MatrixOf<T> room;
  const auto rows = by_rows(near, room);
  centre_.setZero(near.cols);
  for (Index i = 0; i < near.rows; ++i) centre_ += rows.row(i);
  centre_ /= static_cast<T>(near.rows);
  if (!node_->dims.empty()) centre_ = centre_(node_->dims).eval();
}

template <class T>
Kernel Embedding<T>::form(Index first) const {
  static const Kernel rbf = Kernel::rbf(Vector::Ones(1));
  auto node = std::make_shared<Kernel::Node>();
  node->kind = node_->kind;
  node->formula = node_->period > 0 ? rbf.node().formula : node_->formula;
  node->variance = node_->variance;
  node->nu = node_->period > 0 ? rbf.node().nu : node_->nu;
  if (scales_.size() > 0) node->inverse_length.setConstant(1, 1 / unit_);
  node->dims.resize(size());
  std::iota(node->dims.begin(), node->dims.end(), first);
  return Kernel(std::move(node));
}

template <class T>
bool Embedding<T>::write(Strided<const T> points, PackedPoints<T>& out, Index first) const {
  using Packet = simd::Packet<T>;
  constexpr Index kWidth = kPanelWidth<T>;
  if (node_->dims.empty()) out.write_columns(first, points);
  for (Index k = 0; k < std::ssize(node_->dims); ++k) {
    out.write_columns(first + k, points.block(0, node_->dims[k], points.rows, 1));
  }
  if (scales_.size() == 0) return true;

  // move(at, x − centre, scale) stores the coordinates, and returns what must be within `limit`.
  const auto move_all = [&](T limit, auto move) {
    decltype(Packet{} < limit) within = Packet{} < limit;
    const T *const centre = centre_.data(), *const scales = scales_.data();
    for (Index top = 0, columns = columns_; top < points.rows; top += kWidth) {
      T* at = out.panel(top) + first * kWidth;
      for (Index k = 0; k < columns; ++k) {
        for (Index p = 0; p < kPanelPackets; ++p, at += simd::kLanes<T>) {
          const Packet reach = move(at, simd::load(at) - centre[k], scales[k]);
          within &= reach * reach <= limit * limit;
        }
      }
    }
    bool all = true;
    for (Index lane = 0; lane < simd::kLanes<T>; ++lane) all &= within[lane] != 0;
    return all;
  };
  if (node_->period == 0) {
    return move_all(kMaxReach * unit_, [](T* at, Packet offset, T scale) {
      simd::store(at, offset * scale);
      return offset * scale;
    });
  }
  const T period = node_->period, frequency = 1 / node_->period;
  return scales_.maxCoeff() <= kMaxReach * unit_ &&
         move_all(kMaxReach, [=, sines = columns_ * kWidth](T* at, Packet offset, T scale) {
           const Packet t = phase<T>(offset, period, frequency), sine = sin_pi<T>(t);
           simd::store(at, (1 - 2 * sine * sine) * scale);
           simd::store(at + sines, 2 * sine * cos_pi<T>(t) * scale);
           return offset * frequency + 0 * period;  // NaN if T cannot hold the period
         });
}

template class Embedding<float>;
template class Embedding<double>;

}  // namespace klrl
