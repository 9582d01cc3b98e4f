// The built-in kernels, each `variance` times the formula above it. built_in.hpp says what a
// definition holds. A new one also takes a line in read_formula(), and a class in Python.
#include <numbers>

#include "klrl/kernels/built_in.hpp"
#include "klrl/kernels/custom.hpp"
#include "klrl/kernels/exp2.hpp"
#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

using simd::Packet;
using KernelNode = Kernel::Node;

double positive_entry(const State& state, const char* name) {
  const double value = state.real(name);
  require(value > 0, name, " must be positive");
  return value;
}

// `value`, or the nearest positive number that T holds.
template <class T>
T within_range(double value) {
  return std::clamp<double>(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max());
}

// values ← variance·2^(rate·values), for products that are not positive.
template <class T, int N>
[[gnu::always_inline]] inline void decay(Packet<T> (&values)[N], T rate, T variance) {
  for (auto& value : values) value *= rate;
  exp2_nonpositive<T>(values);
  for (auto& value : values) value *= variance;
}

struct Stationary {
  Stationary(const State& state, KernelNode& node) {
    require(state.has("length_scale"), "the kernel has no length_scale");
    node.kind = Kernel::Kind::kStationary;
  }
};

// A function of s = r² = |(x − y)/ℓ|².
struct Radial : Stationary {
  using Stationary::Stationary;

  // Fills `sums` and returns the factor that turns them into r² = |(x − y)/ℓ|². Subtracting before
  // scaling or squaring keeps every digit, wherever the origin is.
  template <class T>
  static T add_terms(const KernelNode& node, const Tile<T>& tile, TileBuffer<T>& sums) {
    const double* const inverse = node.inverse_length.data();
    const bool shared = node.inverse_length.size() == 1;
    if (shared && inverse[0] > 1e-12 && inverse[0] < 1e12) {  // squares stay in float32's range
      const auto term = [](Packet<T> sum, Packet<T> x, Packet<T> y) {
        return sum + (x - y) * (x - y);
      };
      accumulate(tile, node.dims, [term](Index) { return term; }, sums);
      return static_cast<T>(inverse[0] * inverse[0]);
    }
    const auto scaled_term = [=](Index k) {
      const T scale = std::min<double>(inverse[shared ? 0 : k], std::numeric_limits<T>::max());
      return [scale](Packet<T> sum, Packet<T> x, Packet<T> y) {
        const Packet<T> difference = (x - y) * scale;
        return sum + difference * difference;
      };
    };
    accumulate(tile, node.dims, scaled_term, sums);
    return 1;
  }

  static Doubles term(const KernelNode& node, Index k, double x, Doubles y) {
    const Doubles difference = (x - y) * node.inverse_length_of(k);
    return difference * difference;
  }
  static Doubles term_slope(const KernelNode& node, Index k, double x, Doubles y) {
    return 2 * (x - y) * node.inverse_length_of(k) * node.inverse_length_of(k);
  }
};

// exp(−r²/2)
struct Rbf : Radial {
  Rbf(const State& state, KernelNode& node) : Radial(state, node) { node.nu = INFINITY; }

  template <class T>
  static void finish(const KernelNode& node, const Tile<T>& tile, TileBuffer<T>& sums, T factor) {
    const T rate = factor * T(-0.5 * std::numbers::log2e);
    const T variance = node.variance;
    map_tile(tile, sums, [=]<int N>(Packet<T>(&values)[N]) { decay<T>(values, rate, variance); });
  }
  static Doubles slope(const KernelNode&, Doubles, Doubles value) { return -0.5 * value; }
};

// p(t)·exp(−t) with t = √(2ν)·r, where p is 1, 1 + t or 1 + t + t²/3.
struct Matern : Radial {
  Matern(const State& state, KernelNode& node) : Radial(state, node) {
    const double nu = node.nu = state.real("nu");
    require(nu == 0.5 || nu == 1.5 || nu == 2.5, "nu must be 0.5, 1.5 or 2.5, got ", nu);
  }

  template <class T>
  static void finish(const KernelNode& node, const Tile<T>& tile, TileBuffer<T>& sums, T factor) {
    const T rate = factor * T(2 * node.nu);
    const T variance = node.variance;
    const T linear = node.nu > 1 ? variance : 0, quadratic = node.nu > 2 ? variance / 3 : 0;
    const auto distance = [rate](Packet<T> sum) {
      return simd::sqrt<T>(at_most<T>(sum * rate, 1e6));  // keeps ∞·0 out of the product
    };
    const auto profile = [=]<int N>(Packet<T>(&t)[N]) {
      Packet<T> exponential[N];
      for (int i = 0; i < N; ++i) exponential[i] = t[i] * T(-std::numbers::log2e);
      exp2_nonpositive<T>(exponential);
      for (int i = 0; i < N; ++i)
        t[i] = exponential[i] * ((quadratic * t[i] + linear) * t[i] + variance);
    };
    map_tile(tile, sums, profile, distance);
  }
  static Doubles slope(const KernelNode& node, Doubles s, Doubles value) {
    const Doubles t = simd::sqrt<double>(2 * node.nu * s);
    if (node.nu == 0.5) return t > 0 ? -0.5 * value / t : t;  // zero at the corner
    if (node.nu == 1.5) return -1.5 * value / (1 + t);
    return -2.5 * value * (1 + t) / (3 + t * (3 + t));
  }
};

// (1 + r²/(2α))^−α
struct RationalQuadratic : Radial {
  double alpha;
  RationalQuadratic(const State& state, KernelNode& node)
      : Radial(state, node), alpha(positive_entry(state, "alpha")) {}

  template <class T>
  void finish(const KernelNode& node, const Tile<T>& tile, TileBuffer<T>& sums, T factor) const {
    const T scale = within_range<T>(factor / (2 * alpha));
    const T rate = -within_range<T>(alpha * std::numbers::log2e), variance = node.variance;
    map_tile(tile, sums, [=]<int N>(Packet<T>(&values)[N]) {
      for (auto& value : values) value = log_one_plus<T>(value * scale);
      decay<T>(values, rate, variance);
    });
  }
  Doubles slope(const KernelNode&, Doubles s, Doubles value) const {
    return -value / (2 + s / alpha);
  }
  Doubles own_slope(const KernelNode&, const Pairs& at) const {
    return -at.slope * at.sum - alpha * at.value * log_one_plus<double>(at.sum / (2 * alpha));
  }
};

// exp(−2s), s = Σₖ sin²(π(xₖ − yₖ)/period)/ℓₖ²
struct Periodic : Stationary {
  double period;
  Periodic(const State& state, KernelNode& node)
      : Stationary(state, node), period(positive_entry(state, "period")) {
    node.period = period;
  }

  template <class T>
  auto add_term(const KernelNode& node, Index k) const {
    return [scale = within_range<T>(node.inverse_length_of(k)), length = within_range<T>(period),
            frequency = within_range<T>(1 / period)](Packet<T> sum, Packet<T> x, Packet<T> y) {
      const Packet<T> sine = sin_pi<T>(phase<T>(x - y, length, frequency)) * scale;
      return sum + sine * sine;
    };
  }
  template <class T>
  T add_terms(const KernelNode& node, const Tile<T>& tile, TileBuffer<T>& sums) const {
    accumulate(tile, node.dims, [&](Index k) { return add_term<T>(node, k); }, sums);
    return 1;
  }
  template <class T>
  static void finish(const KernelNode& node, const Tile<T>& tile, TileBuffer<T>& sums, T) {
    const T rate = -2 * std::numbers::log2e, variance = node.variance;
    map_tile(tile, sums, [=]<int N>(Packet<T>(&values)[N]) { decay<T>(values, rate, variance); });
  }
  Doubles term(const KernelNode& node, Index k, double x, Doubles y) const {
    return add_term<double>(node, k)(Doubles{}, simd::broadcast(x), y);
  }
  Doubles term_slope(const KernelNode& node, Index k, double x, Doubles y) const {
    const Doubles t = phase(x - y, period, 1 / period);
    const Doubles sine = sin_pi<double>(t), cosine = cos_pi<double>(t);
    const double inverse = node.inverse_length_of(k);
    return 2 * std::numbers::pi / period * sine * cosine * inverse * inverse;
  }
  static Doubles slope(const KernelNode&, Doubles, Doubles value) { return -2 * value; }
  Doubles own_slope(const KernelNode& node, const Pairs& at) const {
    Doubles sum{};
    at.each_column(
        [&](Index k, double x, Doubles y) { sum -= (x - y) * term_slope(node, k, x, y); });
    return at.slope != 0 ? at.slope * sum : at.slope;
  }
};

// (x·y + offset)^degree. A linear kernel has degree 1, a constant one 0, and neither an offset.
struct Polynomial {
  Index own_parameters;  // 1 if it has an offset, else 0
  Index degree;
  double offset;
  Polynomial(const State& state, KernelNode& node)
      : own_parameters(state.text("kind") == "polynomial"),
        degree(own_parameters ? state.count("degree") : state.text("kind") == "linear"),
        offset(own_parameters ? state.real("offset") : 0) {
    node.kind = Kernel::Kind::kPolynomial;
    node.linear = !own_parameters && degree == 1;
    node.inverse_length.resize(0);
  }

  template <class T>
  static Packet<T> scaled_power(T scale, Packet<T> base, Index exponent) {
    Packet<T> value = simd::broadcast(scale);
    for (; exponent > 0; exponent /= 2, base *= base) {
      if (exponent % 2) value *= base;
    }
    return value;
  }
  template <class T>
  static T add_terms(const KernelNode& node, const Tile<T>& tile, TileBuffer<T>& sums) {
    accumulate(tile, node.dims, [](Index) { return kAddProduct; }, sums);
    return 1;
  }
  template <class T>
  void finish(const KernelNode& node, const Tile<T>& tile, TileBuffer<T>& sums, T) const {
    const T variance = node.variance, shift = offset;
    map_tile(tile, sums, [=, exponent = degree]<int N>(Packet<T>(&values)[N]) {
      for (auto& value : values) {
        value = exponent == 1 ? variance * (value + shift)
                              : scaled_power<T>(variance, value + shift, exponent);
      }
    });
  }
  double self(const KernelNode& node, const double* x, Index dimension) const {
    double sum = node.dims.empty() ? squared_norm(x, dimension) : 0;
    for (const Index column : node.dims) sum += x[column] * x[column];
    const double base = sum + offset;
    return scaled_power(node.variance, simd::broadcast(base), degree)[0];
  }
  static Doubles term(const KernelNode&, Index, double x, Doubles y) { return x * y; }
  static Doubles term_slope(const KernelNode&, Index, double, Doubles y) { return y; }
  Doubles slope(const KernelNode& node, Doubles s, Doubles) const {
    return scaled_power(node.variance * degree, s + offset, degree - 1);
  }
  Doubles own_slope(const KernelNode&, const Pairs& at) const { return offset * at.slope; }
};

// 1 if x = y, else 0
struct Delta {
  Delta(const State&, KernelNode& node) {
    node.kind = Kernel::Kind::kStationary;
    node.inverse_length.resize(0);
  }

  template <class T>
  static T add_terms(const KernelNode& node, const Tile<T>& tile, TileBuffer<T>& differs) {
    const auto mark = [](Packet<T> flag, Packet<T> x, Packet<T> y) {
      return x == y ? flag : simd::broadcast(T{1});
    };
    accumulate(tile, node.dims, [mark](Index) { return mark; }, differs);
    return 1;
  }
  template <class T>
  static void finish(const KernelNode& node, const Tile<T>& tile, TileBuffer<T>& differs, T) {
    map_tile(tile, differs, [variance = T(node.variance)]<int N>(Packet<T>(&values)[N]) {
      for (auto& value : values) value = (T{1} - value) * variance;
    });
  }
  static Doubles term(const KernelNode&, Index, double, Doubles) { return Doubles{}; }
  static Doubles term_slope(const KernelNode&, Index, double, Doubles) { return Doubles{}; }
  static Doubles slope(const KernelNode&, Doubles, Doubles) { return Doubles{}; }
};

// r² itself, which is no kernel.
struct SquaredDistance : Radial {
  using Radial::Radial;

  template <class T>
  static void finish(const KernelNode&, const Tile<T>& tile, TileBuffer<T>& sums, T factor) {
    map_tile(tile, sums, [=]<int N>(Packet<T>(&values)[N]) {
      for (auto& value : values) value *= factor;
    });
  }
  static Doubles slope(const KernelNode&, Doubles, Doubles) { return simd::broadcast(1.0); }
};

}  // namespace

const Kernel& squared_distance_kernel() {
  static const Kernel kernel = [] {
    auto node = std::make_shared<KernelNode>(Kernel::rbf(Vector::Ones(1)).node());
    node->formula = std::make_shared<BuiltIn<SquaredDistance>>(node->state, *node);
    node->nu = 0;
    return Kernel(std::move(node));
  }();
  return kernel;
}

const Kernel& dot_product_kernel() {
  static const Kernel kernel(State().set("kind", "linear").set("variance", 1.0));
  return kernel;
}

std::shared_ptr<const Formula> read_formula(const State& state, Kernel::Node& node) {
  const std::string& kind = state.text("kind");
  if (kind == "rbf") return std::make_shared<BuiltIn<Rbf>>(state, node);
  if (kind == "matern") return std::make_shared<BuiltIn<Matern>>(state, node);
  if (kind == "rational_quadratic")
    return std::make_shared<BuiltIn<RationalQuadratic>>(state, node);
  if (kind == "periodic") return std::make_shared<BuiltIn<Periodic>>(state, node);
  if (kind == "polynomial" || kind == "linear" || kind == "constant") {
    return std::make_shared<BuiltIn<Polynomial>>(state, node);
  }
  if (kind == "delta") return std::make_shared<BuiltIn<Delta>>(state, node);
  require(kind == "custom", "'", kind, "' is not a kind of kernel");
  return read_custom_formula(state, node);
}

}  // namespace klrl
