#include "klrl/gp/evidence.hpp"

#include "klrl/dictionary/dictionary.hpp"
#include "klrl/kernels/derivatives.hpp"
#include "klrl/linalg/dense.hpp"
#include "klrl/linalg/scratch.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

// Fills the gradient and the information, given A⁻¹ and α (n × outputs).
void add_derivatives(const Kernel& kernel, ConstMatrixRef x, const PackedPoints<double>& packed,
                     ConstVectorRef noises, ConstMatrixRef inverse, const Matrix& alpha,
                     Interrupt interrupt, Evidence& found) {
  const Index n = x.rows(), outputs = alpha.cols(), count = kernel.parameter_count() + 1;
  const Matrix by_output = alpha.transpose();
  Matrix traces = Matrix::Zero(n, count);                  // the diagonal of A⁻¹·∂A
  Matrix slopes_alpha = Matrix::Zero(n, outputs * count);  // ∂A·α
  const auto add_diagonal = [&](Index i, Index parameter, double slope) {
    traces(i, parameter) += inverse(i, i) * slope;
    for (Index p = 0; p < outputs; ++p)
      slopes_alpha(i, p * count + parameter) += slope * alpha(i, p);
  };
  const auto add_row = [&](Differentiator& differentiator, Index i) {
    differentiator.each_strip(x.row(i).data(), [&](Index first, ConstMatrixRef slopes) {
      add_slopes_times(slopes, inverse.row(i).data() + first, &traces(i, 0));
      for (Index p = 0; p < outputs; ++p) {
        add_slopes_times(slopes, &by_output(p, first), &slopes_alpha(i, p * count));
      }
      for (Index c = 0; c < slopes.rows() && i >= first && i < first + slopes.cols(); ++c) {
        add_diagonal(i, c, Dictionary::kJitter * slopes(c, i - first));
      }
    });
    add_diagonal(i, count - 1, noises[i]);
  };
  differentiate_rows(kernel, x, packed, By::kParameters, outputs + 1, add_row, interrupt);

  const Matrix solved = product(inverse, slopes_alpha);
  found.gradient.setZero(count);
  found.information.setZero(count, count);
  for (Index p = 0; p < outputs; ++p) {
    const auto of_output = slopes_alpha.middleCols(p * count, count);
    add_combination(0.5, &by_output(p, 0), of_output, found.gradient.data());
    add_product(found.information, 0.5, of_output, solved.middleCols(p * count, count),
                Product::kAtB);
  }
  for (const auto row : traces.rowwise()) found.gradient -= 0.5 * outputs * row;
}

}  // namespace

std::optional<Evidence> evidence(const Kernel& kernel, ConstMatrixRef x, ConstMatrixRef y,
                                 ConstVectorRef noises, bool with_derivatives,
                                 Interrupt interrupt) {
  const Index n = x.rows();
  require(n > 0 && y.rows() == n && noises.size() == n, "x, y and noises must have the same rows");
  require_memory(24.0 * n * n, "the exact likelihood");
  const PackedPoints<double> packed(x);
  ScratchMatrix upper(n, n);
  gram<double>(kernel, x, packed, upper, interrupt, true);
  upper.diagonal() = (1 + Dictionary::kJitter) * upper.diagonal() + noises;
  if (!upper.diagonal().allFinite() || !cholesky(upper, interrupt)) return {};

  Evidence found;
  Matrix alpha = y;
  solve_upper_transposed(upper, alpha);
  found.data_fits.setZero(y.cols());
  found.log_determinant = 0;
  for (Index i = 0; i < n; ++i) {
    found.data_fits += alpha.row(i).cwiseAbs2();
    found.log_determinant += 2 * std::log(upper(i, i));
  }
  if (!with_derivatives) return found;

  solve_upper(upper, alpha);
  ScratchMatrix inverse(n, n);
  upper_inverse_of_gram(upper, inverse, interrupt);
  mirror_upper(inverse);
  found.variances = inverse.diagonal().cwiseInverse();
  found.errors = found.variances.asDiagonal() * alpha;
  add_derivatives(kernel, x, packed, noises, inverse, alpha, interrupt, found);
  return found;
}

}  // namespace klrl
