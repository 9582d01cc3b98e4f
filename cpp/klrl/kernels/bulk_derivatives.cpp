#include "klrl/kernels/bulk_derivatives.hpp"

#include <numbers>

#include "klrl/kernels/derivatives.hpp"
#include "klrl/kernels/embedding.hpp"
#include "klrl/kernels/expansion.hpp"
#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace {

using Values = Strided<const double>;

// A block of pairs and its points hold about this many values. A side has at least this many
// points, where the other has enough for that to repay embedding it again for each block.
constexpr Index kPairValues = 1 << 14, kMinSidePoints = 192;

// Under this many multiply-adds, setting up a block costs more than it saves.
constexpr double kMinEmbeddedWork = 1e4;

// Matérn 1/2's slope goes as 1/r. Beyond this many variances, the products would lose digits.
constexpr double kMaxSlope = 32;

Matrix multiplied(Values a, Values b) {
  Matrix c = Matrix::Zero(a.rows, b.cols);
  add_strided_product<double>(strided(c), 1, a, b);
  return c;
}

// A kernel, or a part of one, on a block of pairs. It keeps its memory for the next block.
class PairBlock {
 public:
  PairBlock(const Kernel& kernel, By by) : kernel_(kernel), node_(kernel.node()), by_(by) {
    for (const Kernel& operand : node_.operands) parts_.emplace_back(operand, by);
  }

  // Finds the values and slopes. False if this block cannot be done accurately by products.
  bool evaluate(Values x, Values y) {
    if (node_.formula) return evaluate_basic(x, y);
    if (!parts_[0].evaluate(x, y) || !parts_[1].evaluate(x, y)) return false;
    const auto first = parts_[0].values_.array(), second = parts_[1].values_.array();
    if (is_product()) {
      values_ = first * second;
    } else {
      values_ = first + second;
    }
    return true;
  }

  // Calls visit(basic part, factors) from left to right, where the chain rule has gathered the
  // factors from enclosing products. Null stands for ones.
  template <class Visit>
  void each_part(const Matrix* factors, const Visit& visit) {
    if (node_.formula) return visit(*this, factors);
    for (int side = 0; side < 2; ++side) {
      const Matrix& other = parts_[1 - side].values_;
      if (is_product() && factors) work_ = factors->cwiseProduct(other);
      parts_[side].each_part(!is_product() ? factors : factors ? &work_ : &other, visit);
    }
  }

  // out (n × (p·d), contiguous) += d/dx of (factors ∘ k) · weights.
  void add_gradient(const Matrix* factors, Values weights, MatrixRef out) {
    if (factors) slopes_.array() *= factors->array();
    if (!is_radial() && node_.dims.empty()) return add_weighted_points(weights, out.data());
    const Index outputs = weights.cols, d = out.cols() / outputs, read = node_.columns_read(d);
    Matrix sums = Matrix::Zero(u_.rows * outputs, v_.cols);
    add_weighted_points(weights, sums.data());
    const Matrix totals = multiplied(strided(slopes_), weights);
    Vector scales(read);
    for (Index k = 0; k < read && is_radial(); ++k) scales[k] = 2 * node_.inverse_length_of(k);
    // slope(u, sum, total, k) is by the k-th column read.
    const auto add_rows = [&](auto slope) {
      for (Index i = 0, row = 0; i < u_.rows; ++i) {
        for (Index p = 0; p < outputs; ++p, ++row) {
          const double *const u = u_.at(i, 0), *const sum = &sums(row, 0), total = totals(i, p);
          double* __restrict const to = out.data() + row * d;
          if (node_.dims.empty()) {
            for (Index k = 0; k < read; ++k) to[k] += slope(u, sum, total, k);
          } else {
            for (Index k = 0; k < read; ++k) to[node_.dims[k]] += slope(u, sum, total, k);
          }
        }
      }
    };
    if (!is_radial()) return add_rows([](auto, auto sum, double, Index k) { return sum[k]; });
    if (node_.period > 0) {
      return add_rows([this](auto u, auto sum, double, Index k) { return by_angle(u, sum, k); });
    }
    add_rows([scale = scales.data()](auto u, auto sum, double total, Index k) {
      return (total * u[k] - sum[k]) * scale[k];
    });
  }

  // out += the derivatives of Σ factors ∘ k by this part's parameters. Returns the next part's
  // place.
  double* add_parameter_gradient(const Matrix& factors, Values x, Values y, double* out) {
    const Index lengths = node_.inverse_length.size();
    const auto total = [&](const Matrix& terms) {
      return dot(factors.data(), terms.data(), terms.size());
    };
    out[lengths] += total(values_);
    if (own_.size() > 0) out[lengths + 1] += total(own_);
    slopes_.array() *= factors.array();
    // A term goes as 1/ℓ², so ∂term/∂log ℓ = −2·term.
    if (lengths == 1) out[0] -= 2 * dot(slopes_.data(), sums_.data(), sums_.size());
    if (lengths > 1) {
      const Eigen::RowVectorXd squares = weighted_squares();
      for (Index k = 0; k < squares.size(); ++k) out[k % lengths] -= 2 * squares[k];
    }
    if (node_.period > 0) out[lengths + 1] -= stretch(x, y);
    return out + node_.parameter_count;
  }

 private:
  bool is_product() const { return node_.kind == Kernel::Kind::kProduct; }
  bool is_radial() const { return node_.inverse_length.size() > 0; }  // once it is embedded

  // Row (i, p) of `sums` += Σⱼ hᵢⱼ·weightsⱼₚ·vⱼ. The weights scale the smaller of h and v.
  void add_weighted_points(Values weights, double* sums) {
    const Index n = u_.rows, m = v_.rows, size = v_.cols, outputs = weights.cols;
    const Matrix by_output = to_matrix(weights.transposed());
    if (n < size) {
      work_.resize(n * outputs, m);
      for (Index row = 0; row < work_.rows(); ++row) {
        work_.row(row) = slopes_.row(row / outputs).cwiseProduct(by_output.row(row % outputs));
      }
      return add_strided_product<double>({sums, n * outputs, size, size, 1}, 1, strided(work_), v_);
    }
    const Matrix by_column = to_matrix(v_.transposed());
    work_.resize(outputs * size, m);
    for (Index row = 0; row < work_.rows(); ++row) {
      work_.row(row) = by_column.row(row % size).cwiseProduct(by_output.row(row / size));
    }
    add_strided_product<double>({sums, n, work_.rows(), work_.rows(), 1}, 1, strided(slopes_),
                                strided(work_).transposed());
  }

  bool evaluate_basic(Values x, Values y) {
    if (!is_radial() && node_.kind != Kernel::Kind::kPolynomial) return false;
    const Embedding<double> embedding(kernel_, x.rows < y.rows ? x : y);
    const auto embed = [&](Values points, Matrix& rows) {
      packed_.resize(embedding.size(), points.rows);
      if (!embedding.write(points, packed_, 0)) return false;
      rows.resize(points.rows, embedding.size());
      packed_.unpack(rows);
      return true;
    };
    const bool in_place = !is_radial() && node_.dims.empty();
    if (!in_place && !(embed(x, embedded_[0]) && embed(y, embedded_[1]))) return false;
    u_ = in_place ? x : strided(embedded_[0]);
    v_ = in_place ? y : strided(embedded_[1]);
    sums_.resize(x.rows, y.rows);
    const Kernel& terms = is_radial() ? squared_distance_kernel() : dot_product_kernel();
    if (in_place || y.rows < kPanelWidth<double>) {
      bulk_gram<double>(terms, u_, v_, sums_);
    } else {
      gram<double>(terms, embedded_[0], packed_, sums_);
    }

    const Kernel form = embedding.form(0);
    const bool has_own = by_ == By::kParameters && form.node().formula->own_parameters() > 0;
    values_.resizeLike(sums_), slopes_.resizeLike(sums_);
    own_.resize(has_own ? x.rows : 0, y.rows);
    form.node().formula->from_sums(form.node(), sums_.size(), sums_.data(), values_.data(),
                                   slopes_.data(), has_own ? own_.data() : nullptr);
    const bool multiplies = by_ == By::kInputs || node_.inverse_length.size() > 1;
    return node_.nu != 0.5 || !multiplies || slopes_.minCoeff() >= -kMaxSlope * node_.variance;
  }

  // ∂/∂xₖ of Σⱼ hⱼ·|u − vⱼ|² for a point u on the circles, given Σⱼ hⱼ·vⱼ.
  double by_angle(const double* u, const double* sum, Index k) const {
    const Index sine = k + u_.cols / 2;
    return 4 * std::numbers::pi / node_.period * (u[sine] * sum[k] - u[k] * sum[sine]);
  }

  // Σ (x − c)·∂/∂x + (y − c)·∂/∂y of Σ h·s, which is −∂/∂log period for any centre c.
  double stretch(Values x, Values y) const {
    double total = 0;
    const auto add_side = [&](Values points, Values own, Values h, Values others) {
      const Matrix sums = multiplied(h, others);
      for (Index i = 0; i < points.rows; ++i) {
        for (Index k = 0; k < own.cols / 2; ++k) {
          const double offset = *points.at(i, node_.column(k)) - *x.at(0, node_.column(k));
          total += offset * by_angle(own.at(i, 0), &sums(i, 0), k);
        }
      }
    };
    add_side(x, u_, strided(slopes_), v_);
    add_side(y, v_, strided(slopes_).transposed(), u_);
    return total;
  }

  // Σᵢⱼ hᵢⱼ·(uᵢ − vⱼ)² for each coordinate.
  Eigen::RowVectorXd weighted_squares() const {
    const bool swapped = u_.rows > v_.rows;  // so that the product is small
    const Matrix &few = embedded_[swapped], &many = embedded_[!swapped];
    const Values h = swapped ? strided(slopes_).transposed() : strided(slopes_);
    const Matrix ones = Matrix::Ones(1, many.rows()), cross = multiplied(h, strided(many));
    const Matrix by_few = multiplied(strided(ones), h.transposed());
    const Matrix by_many = multiplied(strided(ones.leftCols(few.rows())), h);
    Eigen::RowVectorXd squares = Eigen::RowVectorXd::Zero(few.cols());
    for (Index i = 0; i < few.rows(); ++i) {
      squares += few.row(i).cwiseProduct(by_few(0, i) * few.row(i) - 2 * cross.row(i));
    }
    for (Index j = 0; j < many.rows(); ++j) squares += by_many(0, j) * many.row(j).cwiseAbs2();
    return squares;
  }

  const Kernel& kernel_;
  const Kernel::Node& node_;
  By by_;
  std::vector<PairBlock> parts_;
  PackedPoints<double> packed_{0};
  Values u_{}, v_{};  // x and y, embedded
  Matrix embedded_[2];
  Matrix sums_, values_, slopes_, own_;  // for each pair: s, k, h = ∂k/∂s and ∂k/∂log θ
  Matrix work_;
};

// How k(x, y) is cut into blocks. A task is a run of blocks with the same rows of x.
struct Blocks {
  Blocks(Input<double> x, Input<double> y)
      : height(side(x.rows, y.rows, x.cols)),
        width(side(y.rows, height, x.cols)),
        tasks(ceil_div(x.rows, height)) {}

  // Equal parts of `count` points, against `others` points of d columns.
  static Index side(Index count, Index others, Index d) {
    const Index least = others < kRowsPerTask ? kRowsPerTask : kMinSidePoints;
    const Index parts = ceil_div(count, std::max(least, kPairValues / (others + d)));
    return round_up(ceil_div(count, parts), kPanelWidth<double>);
  }

  // Calls body(block or null, rows of x, rows of y, top, left), with null for what is out of reach.
  template <class Body>
  void each(const Kernel& kernel, By by, Input<double> x, Input<double> y, Index uses,
            Interrupt interrupt, Body body) const {
    const double work = (2 * kProfileWork + x.cols * (1.0 + uses)) * x.rows * padded(y.rows);
    const auto run_task = [&](Index task) {
      PairBlock block(kernel, by);
      const Index top = task * height;
      const Values rows = x.checked_rows(top, std::min(height, x.rows - top));
      for (Index left = 0; left < y.rows; left += width) {
        if (interrupt == Interrupt::kPoll && left > 0) check_interrupt();
        const Index count = std::min(width, y.rows - left);
        const Values columns = task == 0 ? y.checked_rows(left, count) : y.middle_rows(left, count);
        const bool embedded = work >= kMinEmbeddedWork && block.evaluate(rows, columns);
        body(embedded ? &block : nullptr, rows, columns, top, left);
      }
    };
    parallel_for(tasks, work, run_task, interrupt);
  }

  Index height, width, tasks;
};

// The gradient of a linear kernel, which is the same at each of n points.
Matrix linear_gradient(double variance, Index n, Input<double> y, Values weights) {
  const Matrix slopes = variance * multiplied(weights.transposed(), y);
  y.check_through(strided(slopes));
  Matrix out(n, slopes.size());
  std::copy_n(slopes.data(), slopes.size(), out.data());
  constexpr Index kMaxCopied = 2048;  // values, which stay in L1
  for (Index done = 1, count; done < n; done += count) {
    count = std::min({done, n - done, ceil_div(kMaxCopied, out.cols())});
    std::copy_n(out.data(), count * out.cols(), &out(done, 0));
  }
  return out;
}

// out += d/dx of k(x, y) · weights, for arrays that are not empty.
void add_gradient(const Kernel& kernel, Input<double> x, Input<double> y, Values weights,
                  Matrix& out, Interrupt interrupt) {
  const auto add_block = [&](PairBlock* block, Values rows, Values columns, Index top, Index left) {
    const Values own_weights = weights.middle_rows(left, columns.rows);
    auto to = out.middleRows(top, rows.rows);
    if (!block) {
      to += gram_product_gradient(kernel, to_matrix(rows), PackedPoints<double>(columns),
                                  to_matrix(own_weights), interrupt);
      return;
    }
    block->each_part(nullptr, [&](PairBlock& part, const Matrix* factors) {
      part.add_gradient(factors, own_weights, to);
    });
  };
  Blocks(x, y).each(kernel, By::kInputs, x, y, weights.cols, interrupt, add_block);
}

}  // namespace

Matrix bulk_gradient(const Kernel& kernel, Input<double> x, Input<double> y, Input<double> weights,
                     Interrupt interrupt) {
  require_matching_points(kernel, x.cols, y.cols);
  require_weights(weights.rows, y.rows);
  require_memory(8.0 * x.rows * weights.cols * x.cols, "the gradient");
  if (weights.checked().size() == 0 || x.rows == 0) {
    x.checked(), y.checked();
    return Matrix::Zero(x.rows, weights.cols * x.cols);
  }
  if (kernel.is_linear())
    return linear_gradient(kernel.node().variance, x.checked().rows, y, weights);
  Matrix out;
  if (kernel.has_linear_term()) {
    const auto& parts = kernel.node().operands;
    const bool side = parts[1].is_linear();
    out = linear_gradient(parts[side].node().variance, x.rows, y, weights);
    add_gradient(parts[!side], x, y, weights, out, interrupt);
  } else {
    out.setZero(x.rows, weights.cols * x.cols);
    add_gradient(kernel, x, y, weights, out, interrupt);
  }
  return out;
}

Vector bulk_parameter_gradient(const Kernel& kernel, Input<double> x, Input<double> y,
                               Input<double> weights, Interrupt interrupt) {
  require_matching_points(kernel, x.cols, y.cols);
  require(weights.rows == x.rows && weights.cols == y.rows, "the weights must have shape (", x.rows,
          ", ", y.rows, ")");
  Vector total = Vector::Zero(kernel.parameter_count());
  if (weights.size() == 0) return x.checked(), y.checked(), total;
  if (kernel.is_linear()) {  // Σ weights ∘ xyᵀ, by the smaller product
    const bool swapped = x.rows > y.rows;
    Matrix sums = Matrix::Zero(std::min(x.rows, y.rows), x.cols);
    add_strided_product<double>(strided(sums), kernel.node().variance,
                                swapped ? weights.transposed() : weights, swapped ? x : y,
                                interrupt);
    total[0] = dot(to_matrix<double>(swapped ? y : x).data(), sums.data(), sums.size());
    x.check_through(strided(total)), y.check_through(strided(total));
  } else {
    const Blocks blocks(x, y);
    std::vector<Vector> by_task(blocks.tasks, total);
    const auto add_block = [&](PairBlock* block, Values rows, Values columns, Index top,
                               Index left) {
      const Matrix own_weights = to_matrix(weights.block(top, left, rows.rows, columns.rows));
      Vector& to = by_task[top / blocks.height];
      if (!block) {
        to += gram_parameter_gradient(kernel, to_matrix(rows), PackedPoints<double>(columns),
                                      own_weights, interrupt);
        return;
      }
      double* next = to.data();
      block->each_part(&own_weights, [&](PairBlock& part, const Matrix* factors) {
        next = part.add_parameter_gradient(*factors, rows, columns, next);
      });
    };
    blocks.each(kernel, By::kParameters, x, y, 1, interrupt, add_block);
    for (const Vector& part : by_task) total += part;
  }
  weights.check_through(strided(total));
  return total;
}

}  // namespace klrl
