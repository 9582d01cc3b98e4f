#include <optional>

#include "fast_calls.hpp"
#include "klrl/kernels/custom.hpp"
#include "klrl/kernels/derivatives.hpp"
#include "klrl/kernels/expansion.hpp"
#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl::bindings {
namespace {

// Below this, releasing the GIL would cost more than the arithmetic. Such a call is also serial, so
// no worker waits for the GIL in a kernel written in Python.
constexpr double kMinWorkToReleaseGil = 2e5;

template <class T>
Eigen::Map<MatrixOf<T>> map_matrix(const py::array& array) {
  require(array.ndim() == 2 && (array.flags() & py::array::c_style) &&
              array.dtype().num() == py::dtype::num_of<T>(),
          "expected C-contiguous matrices of one floating type");
  return {static_cast<T*>(const_cast<void*>(array.data())), array.shape(0), array.shape(1)};
}

// Calls body(T{}) with the element type of `array`.
template <class Body>
py::object with_element_type(const py::array& array, Body body) {
  return array.itemsize() == sizeof(float) ? body(float{}) : body(double{});
}

py::object gram_matrix(const Kernel& kernel, const py::array& x, const py::array& y,
                       std::optional<py::array> out) {
  return with_element_type(x, [&]<class T>(T) -> py::object {
    const auto rows = map_matrix<T>(x), columns = map_matrix<T>(y);
    if (!out) {
      require_memory(1.0 * sizeof(T) * rows.rows() * columns.rows(), "the Gram matrix");
      out = new_array<T>(rows.rows(), columns.rows());
    }
    require(out->writeable(), "out is read-only");
    auto values = map_matrix<T>(*out);
    {
      std::optional<WithoutGil> release;
      if (values.size() * (rows.cols() + kProfileWork) >= kMinWorkToReleaseGil) release.emplace();
      bulk_gram<T>(kernel, rows, columns, values, Interrupt::kPoll);
    }
    return *out;
  });
}

py::object diagonal(const Kernel& kernel, const py::array& x) {
  return with_element_type(
      x, [&]<class T>(T) { return py::cast(gram_diagonal<T>(kernel, map_matrix<T>(x))); });
}

py::object matvec(const Kernel& kernel, const py::array& x, const py::array& y,
                  const py::array& weights) {
  return with_element_type(x, [&]<class T>(T) {
    const auto rows = map_matrix<T>(x), columns = map_matrix<T>(y), w = map_matrix<T>(weights);
    MatrixOf<T> out;
    {
      const WithoutGil release;
      out = bulk_gram_product<T>(kernel, rows, columns, w, Interrupt::kPoll);
    }
    return py::cast(std::move(out));
  });
}

template <class T>
bool is_clean_array_of(py::handle value) {
  const auto* const array = plain_array<T>(value);
  return array && all_finite(reinterpret_cast<const T*>(array->data),
                             py::reinterpret_borrow<py::array>(value).size());
}

// True for a plain ndarray of float32 or float64 without NaN or infinity.
bool is_clean(py::handle value) {
  return is_clean_array_of<double>(value) || is_clean_array_of<float>(value);
}

// k(x, y) if both are clean matrices that go together, and None if they need Python's checks.
py::object gram_if_clean(const Kernel& kernel, py::handle x, py::handle y) {
  if (!is_clean(y) || !is_clean(x)) return py::none();
  const auto rows = py::reinterpret_borrow<py::array>(x),
             columns = py::reinterpret_borrow<py::array>(y);
  const bool fit = rows.ndim() == 2 && columns.ndim() == 2 && rows.shape(1) == columns.shape(1) &&
                   rows.shape(1) > 0 && rows.itemsize() == columns.itemsize();
  return fit ? gram_matrix(kernel, rows, columns, {}) : py::none();
}

GramFunction compiled_gram(std::uintptr_t address, std::shared_ptr<PyObject> owner) {
  const auto pair =
      reinterpret_cast<double (*)(const double*, const double*, Py_ssize_t, const double*)>(
          address);
  return [pair, owner](const Matrix& x, const Matrix& y, const Vector& parameters) {
    Matrix out(x.rows(), y.rows());
    for (Index i = 0; i < x.rows(); ++i) {
      for (Index j = 0; j < y.rows(); ++j) {
        out(i, j) = pair(&x(i, 0), &y(j, 0), x.cols(), parameters.data());
      }
    }
    return out;
  };
}

// Python answers with a function and its address, which is 0 unless it is compiled.
GramFunction find_custom_kernel(const State& state) {
  const WithGil gil;
  const py::tuple found =
      py::module_::import("klrl.kernels.custom").attr("find_function")(to_dict(state));
  const std::shared_ptr<PyObject> function = shared_without_gil(found[0].ptr());
  if (const auto address = found[1].cast<std::uintptr_t>()) return compiled_gram(address, function);
  return [function](const Matrix& x, const Matrix& y, const Vector& parameters) {
    const WithGil held;
    return py::handle(function.get())(Matrix(x), Matrix(y), Vector(parameters)).cast<Matrix>();
  };
}

}  // namespace

void bind_kernels(py::module_& module) {
  set_custom_kernel_finder(find_custom_kernel);
  module.def("is_clean", &is_clean);
  auto bound = bind_stateful<Kernel>(module, "Kernel");
  def_fast<gram_if_clean, 2>(bound, "gram_if_clean");
  bound.def("gram", &gram_matrix).def("diagonal", &diagonal).def("matvec", &matvec);
  using Packed = PackedPoints<double>;
  bound
      .def(
          "gradient",
          [](const Kernel& kernel, ConstMatrixRef x, ConstMatrixRef y, ConstMatrixRef weights) {
            return gram_product_gradient(kernel, x, Packed(y), weights, Interrupt::kPoll);
          },
          ReleaseGil())
      .def(
          "parameter_gradient",
          [](const Kernel& kernel, ConstMatrixRef x, ConstMatrixRef y, ConstMatrixRef weights) {
            return gram_parameter_gradient(kernel, x, Packed(y), weights, Interrupt::kPoll);
          },
          ReleaseGil())
      .def(
          "parameter_slopes",
          [](const Kernel& kernel, ConstMatrixRef x, ConstMatrixRef y) {
            return gram_parameter_slopes(kernel, x, Packed(y), Interrupt::kPoll);
          },
          ReleaseGil());
}

}  // namespace klrl::bindings
