// Array types. Points are rows, so every matrix is row-major, as NumPy's are.
#pragma once

#include <Eigen/Core>
#include <cstdint>
#include <vector>

namespace klrl {

using Index = Eigen::Index;
using Indices = std::vector<Index>;

template <class T>
using MatrixOf = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
template <class T>
using VectorOf = Eigen::Matrix<T, Eigen::Dynamic, 1>;
template <class T>
using MatrixRefOf = Eigen::Ref<MatrixOf<T>>;
template <class T>
using ConstMatrixRefOf = Eigen::Ref<const MatrixOf<T>>;

using Matrix = MatrixOf<double>;
using Vector = VectorOf<double>;
using MatrixRef = MatrixRefOf<double>;
using ConstMatrixRef = ConstMatrixRefOf<double>;
using VectorRef = Eigen::Ref<Vector>;
using ConstVectorRef = Eigen::Ref<const Vector>;

constexpr Index ceil_div(Index n, Index step) { return (n + step - 1) / step; }
constexpr Index round_up(Index n, Index step) { return ceil_div(n, step) * step; }

}  // namespace klrl
