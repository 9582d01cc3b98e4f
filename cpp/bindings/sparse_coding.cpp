#include "bindings.hpp"
#include "klrl/sparse_coding/gram_solver.hpp"
#include "klrl/sparse_coding/lasso.hpp"

namespace klrl::bindings {
namespace {

auto lasso_fields(LassoResult result) {
  return std::tuple(std::move(result.coef), result.gap, result.iterations, result.converged);
}

}  // namespace

void bind_sparse_coding(py::module_& module) {
  module.def(
      "lasso_path",
      [](ConstMatrixRef x, bool transposed, ConstVectorRef y, const std::vector<double>& alphas,
         ConstVectorRef start, double tol, Index max_iter) {
        std::vector<decltype(lasso_fields({}))> path;
        for (LassoResult& result :
             lasso_path({x, transposed}, y, Vector::Map(alphas.data(), alphas.size()), start,
                        {tol, max_iter, Interrupt::kPoll})) {
          path.push_back(lasso_fields(std::move(result)));
        }
        return path;
      },
      ReleaseGil());
  module.def(
      "spanned_squared_norm",
      [](ConstMatrixRef gram, ConstVectorRef xty) {
        return spanned_squared_norm(gram, xty, Interrupt::kPoll);
      },
      ReleaseGil());
  module.def(
      "lasso_gram",
      [](ConstMatrixRef gram, ConstVectorRef xty, double alpha, double yty, double n_samples,
         ConstVectorRef start, double tol, Index max_iter) {
        return lasso_fields(
            lasso_gram(gram, xty, alpha, yty, n_samples, start, {tol, max_iter, Interrupt::kPoll}));
      },
      ReleaseGil());
}

}  // namespace klrl::bindings
