#include "bindings.hpp"
#include "klrl/sparse_coding/cross_validation.hpp"
#include "klrl/sparse_coding/gram_solver.hpp"
#include "klrl/sparse_coding/lasso.hpp"
#include "klrl/support/require.hpp"

namespace klrl::bindings {
namespace {

template <class T>
using PackedArray = py::array_t<T, py::array::c_style>;

template <class T>
std::span<const T> borrowed_values(py::handle given) {
  require(PackedArray<T>::check_(given), "X has an array of the wrong type or order");
  const auto array = py::reinterpret_borrow<py::array>(given);
  return {static_cast<const T*>(array.data()), static_cast<std::size_t>(array.size())};
}

template <class T>
AnyDesign borrowed_dense_design(const py::array& array, bool transposed) {
  const T* const values = borrowed_values<T>(array).data();
  return DenseDesign<T>{MatrixOf<T>::Map(values, array.shape(0), array.shape(1)), transposed};
}

// From (values, transposed) or (height, starts, rows, values), which must outlive the result.
AnyDesign borrowed_design(const py::tuple& x) {
  if (x.size() == 4) {
    return SparseDesign{x[0].cast<Index>(), borrowed_values<std::int64_t>(x[1]),
                        borrowed_values<std::int32_t>(x[2]), borrowed_values<double>(x[3])};
  }
  const auto array = x[0].cast<py::array>();
  return array.itemsize() == 4 ? borrowed_dense_design<float>(array, x[1].cast<bool>())
                               : borrowed_dense_design<double>(array, x[1].cast<bool>());
}

// Empty for None.
Eigen::Map<const Matrix> borrowed_rows(py::handle given, Index rows) {
  if (given.is_none()) return {nullptr, 0, 0};
  const auto values = borrowed_values<double>(given);
  return {values.data(), rows, std::ssize(values) / rows};
}

Eigen::Map<const Vector> borrowed_vector(py::handle given) {
  const auto row = borrowed_rows(given, 1);
  return {row.data(), row.size()};
}

// tol, max_iter, l1_ratio, positive, intercept, factors
using LassoSettings = std::tuple<double, Index, double, bool, bool, py::handle>;

// It borrows the factors, and needs the GIL.
LassoOptions lasso_options(const LassoSettings& settings) {
  const auto [tol, max_iter, l1_ratio, positive, intercept, given] = settings;
  const auto factors = given.is_none() ? std::span<const double>() : borrowed_values<double>(given);
  return {tol, max_iter, Interrupt::kPoll, l1_ratio, positive, intercept, factors};
}

}  // namespace

void bind_sparse_coding(py::module_& module) {
  module.def("lasso_paths", [](const py::tuple& x, py::handle y, Index targets, py::handle weights,
                               const std::vector<double>& alphas, py::handle starts,
                               const LassoSettings& settings) {
    require(targets > 0, "y must have at least one column");
    const AnyDesign design = borrowed_design(x);
    const auto rows = borrowed_rows(y, targets), first = borrowed_rows(starts, targets);
    const auto row_weights = borrowed_vector(weights);
    const LassoOptions options = lasso_options(settings);
    const WithoutGil release;
    LassoPaths paths = lasso_paths(design, rows, row_weights, alphas, first, options);
    return std::tuple(std::move(paths.coefs), std::move(paths.intercepts), std::move(paths.gaps),
                      std::move(paths.iterations), std::move(paths.converged));
  });
  module.def("largest_lasso_alpha", [](const py::tuple& x, ConstMatrixRef y, py::handle weights,
                                       const LassoSettings& settings) {
    const AnyDesign design = borrowed_design(x);
    const auto row_weights = borrowed_vector(weights);
    const LassoOptions options = lasso_options(settings);
    const WithoutGil release;
    return largest_lasso_alpha(design, y, row_weights, options);
  });
  module.def("cross_validate_lasso",
             [](const py::tuple& x, ConstVectorRef y, py::handle weights,
                const std::vector<std::array<PackedArray<Index>, 2>>& splits,
                ConstVectorRef l1_ratios, ConstMatrixRef alphas, const LassoSettings& settings) {
               const AnyDesign design = borrowed_design(x);
               const auto row_weights = borrowed_vector(weights);
               std::vector<LassoFold> folds;
               for (const auto& [train, test] : splits) {
                 folds.push_back({Indices(train.data(), train.data() + train.size()),
                                  Indices(test.data(), test.data() + test.size())});
               }
               const LassoOptions options = lasso_options(settings);
               const WithoutGil release;
               LassoErrors found =
                   cross_validate_lasso(design, y, row_weights, folds, l1_ratios, alphas, options);
               return std::pair(std::move(found.errors), found.worst_gap);
             });
  module.def(
      "spanned_squared_norm",
      [](ConstMatrixRef gram, ConstVectorRef xty) {
        return spanned_squared_norm(gram, xty, Interrupt::kPoll);
      },
      ReleaseGil());
  module.def(
      "lasso_gram", [](ConstMatrixRef gram, ConstVectorRef xty, double alpha, double yty,
                       double n_samples, ConstVectorRef start, const LassoSettings& settings) {
        const LassoOptions options = lasso_options(settings);
        const WithoutGil release;
        LassoResult result = lasso_gram(gram, xty, alpha, yty, n_samples, start, options);
        return std::tuple(std::move(result.coef), result.gap, result.iterations, result.converged);
      });
}

}  // namespace klrl::bindings
