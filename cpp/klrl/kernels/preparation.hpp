// Chooses the quickest accurate form of a kernel for two large sets of points.
//
// The embedded form spares each pair its length scales and periods. The expanded form also halves
// the arithmetic, by |u − v|² = |u|² + |v|² − 2u·v. Its error grows with the square of the points'
// distance from their centre, so it is used only where that is a few length scales.
#pragma once

#include <optional>

#include "klrl/kernels/embedding.hpp"

namespace klrl {

enum class Form { kPlain, kEmbedded, kExpanded };

template <class T>
class Preparation {
 public:
  // For `near` against `others` more points.
  Preparation(const Kernel& kernel, Strided<const T> near, Index others);

  // The form for points that are all near the centre. Unless it is plain, they have columns().
  Form best() const {
    return expanded_ ? Form::kExpanded : embedded_ ? Form::kEmbedded : Form::kPlain;
  }
  Index columns() const { return columns_ + expanded_.has_value(); }

  // The quickest form that the points allow. Unless that is plain, `out` gets their coordinates.
  Form prepare(Strided<const T> points, PackedPoints<T>& out) const;

  const Kernel& kernel(Form form) const {
    return form == Form::kPlain ? plain_ : form == Form::kEmbedded ? *embedded_ : *expanded_;
  }

 private:
  Kernel embed(const Kernel& kernel, Strided<const T> near, double unit);

  const Kernel& plain_;
  std::optional<Kernel> embedded_, expanded_;  // empty unless they repay the preparation
  std::vector<Embedding<T>> embeddings_;       // of the basic kernels, from left to right
  Index columns_ = 0;
  T max_half_norm_ = 0;
};

}  // namespace klrl
