#include "klrl/kernels/custom.hpp"

#include "klrl/support/require.hpp"

namespace klrl {
namespace {

GramFunction (*find_custom_kernel)(const State&) = nullptr;

// Of central differences: near the cube root of the rounding error, which balances the two errors.
constexpr double kRelativeStep = 1e-5;

class Custom final : public Formula {
 public:
  explicit Custom(const State& state)
      : name_(state.text("name")),
        parameters_(state.vector("parameters")),
        function_(find_custom_kernel(state)) {}

  void evaluate(const Node& node, const Tile<float>& tile) const override { fill(node, tile); }
  void evaluate(const Node& node, const Tile<double>& tile) const override { fill(node, tile); }

  double self(const Node& node, const double* x, Index dimension) const override {
    const Matrix point = rows_read(node, x, 0, 1, dimension);
    const double value = values(node, point, point, parameters_)(0, 0);
    require(value >= 0, "the kernel ", name_, " is not positive semidefinite: k(x, x) = ", value);
    return value;
  }

  Index own_parameters() const override { return parameters_.size(); }

  void differentiate(const Node& node, const Strip& strip, const double* known) const override {
    const Matrix x = rows_read(node, strip.x, 0, 1, strip.dimension),
                 y = panels_read(node, strip.panels, strip.columns, strip.dimension);
    const auto add = [&](Index row, const double* slopes, double scale) {
      for (Index j = 0; j < strip.columns; ++j) {
        strip.slopes[row * kTileColumns + j] += strip.factors[j] * slopes[j] * scale;
      }
    };
    if (strip.by == By::kParameters) {
      add(0, known, 1);
      for (Index p = 0; p < parameters_.size(); ++p) {
        Vector above = parameters_, below = parameters_;
        above[p] *= std::exp(kRelativeStep), below[p] *= std::exp(-kRelativeStep);
        const Matrix change = values(node, x, y, above) - values(node, x, y, below);
        add(p + 1, change.data(), 0.5 / kRelativeStep);
      }
      return;
    }
    for (Index k = 0; k < x.cols(); ++k) {
      // The distance to the other points is the only scale that is known.
      const double distance = (y.col(k).array() - x(0, k)).abs().mean();
      const double step =
          std::max(kRelativeStep * (distance > 0 ? distance : 1), 1e-14 * std::abs(x(0, k)));
      Matrix moved = x.replicate(2, 1);
      moved(0, k) += step, moved(1, k) -= step;
      const Matrix both = values(node, moved, y, parameters_), change = both.row(0) - both.row(1);
      add(node.column(k), change.data(), 1 / (moved(0, k) - moved(1, k)));
    }
  }

 private:
  template <class T>
  static Matrix rows_read(const Node& node, const T* x, Index stride, Index rows, Index dimension) {
    Matrix points(rows, node.columns_read(dimension));
    for (Index i = 0; i < rows; ++i) {
      for (Index k = 0; k < points.cols(); ++k) points(i, k) = x[i * stride + node.column(k)];
    }
    return points;
  }

  template <class T>
  static Matrix panels_read(const Node& node, const T* panels, Index count, Index dimension) {
    Matrix points(count, node.columns_read(dimension));
    for (Index j = 0; j < count; ++j) {
      const Index lane = j % kPanelWidth<T>;
      for (Index k = 0; k < points.cols(); ++k) {
        points(j, k) = panels[(j - lane) * dimension + node.column(k) * kPanelWidth<T> + lane];
      }
    }
    return points;
  }

  Matrix values(const Node& node, const Matrix& x, const Matrix& y,
                const Vector& parameters) const {
    const Matrix found = function_(x, y, parameters);
    require(found.rows() == x.rows() && found.cols() == y.rows(), "the kernel ", name_,
            " returned shape (", found.rows(), ", ", found.cols(), ") for ", x.rows(), " and ",
            y.rows(), " points");
    require(found.allFinite(), "the kernel ", name_, " returned NaN or infinity");
    return node.variance * found;
  }

  template <class T>
  void fill(const Node& node, const Tile<T>& tile) const {
    const Matrix found =
        values(node, rows_read(node, tile.x, tile.x_stride, tile.rows, tile.dimension),
               panels_read(node, tile.panels, tile.columns, tile.dimension), parameters_);
    for (Index r = 0; r < tile.rows; ++r) {
      std::copy_n(found.row(r).data(), tile.columns, tile.out + r * tile.out_stride);
    }
  }

  std::string name_;
  Vector parameters_;
  GramFunction function_;
};

}  // namespace

void set_custom_kernel_finder(GramFunction (*find)(const State&)) { find_custom_kernel = find; }

std::shared_ptr<const Formula> read_custom_formula(const State& state, Kernel::Node& node) {
  require(find_custom_kernel, "this program has no custom kernels");
  node.kind = Kernel::Kind::kCustom;
  node.inverse_length.resize(0);
  return std::make_shared<Custom>(state);
}

}  // namespace klrl
