#include <optional>

#include "fast_calls.hpp"
#include "klrl/kernels/bulk_derivatives.hpp"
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

// `value` as a matrix, if it is an ndarray of T that the core can read in place. 1-D is a column.
template <class T>
std::optional<Strided<const T>> view_of(py::handle value) {
  const auto* const array = plain_array<T>(value, /*any_layout=*/true);
  if (!array || array->nd < 1 || array->nd > 2) return {};
  constexpr Index kBytes = sizeof(T);
  const Index rows = array->dimensions[0], cols = array->nd == 2 ? array->dimensions[1] : 1;
  const Index col_step = cols > 1 && rows > 0 ? array->strides[1] / kBytes : 1;
  const Index row_step =
      rows > 1 && cols > 0 ? array->strides[0] / kBytes : std::max<Index>(cols, 1) * col_step;
  if (row_step <= 0 || col_step <= 0) return {};
  return Strided<const T>{reinterpret_cast<const T*>(array->data), rows, cols, row_step, col_step};
}

bool is_readable(py::handle value) { return view_of<double>(value) || view_of<float>(value); }

template <class T>
Input<T> input(py::handle value, const char* name) {
  const auto view = view_of<T>(value);
  require(view.has_value(), "expected matrices of one floating type");
  return {*view, name};
}

// Calls body(T{}) with the element type of `array`.
template <class Body>
py::object with_element_type(const py::array& array, Body body) {
  return array.itemsize() == sizeof(float) ? body(float{}) : body(double{});
}

template <class T>
py::object gram_of(const Kernel& kernel, Input<T> x, Input<T> y, std::optional<py::array> out) {
  if (!out) {
    require_memory(1.0 * sizeof(T) * x.rows * y.rows, "the Gram matrix");
    out = new_array<T>(x.rows, y.rows);
  }
  require(out->writeable(), "out is read-only");
  auto values = map_matrix<T>(*out);
  {
    std::optional<WithoutGil> release;
    if (values.size() * (x.cols + kProfileWork) >= kMinWorkToReleaseGil) release.emplace();
    bulk_gram<T>(kernel, x, y, values, Interrupt::kPoll);
  }
  return *out;
}

py::object gram_matrix(const Kernel& kernel, const py::array& x, const py::array& y,
                       std::optional<py::array> out) {
  return with_element_type(x, [&]<class T>(T) {
    Input<T> rows = input<T>(x, "X"), columns = input<T>(y, "Y");
    if (out)
      rows = rows.checked(), columns = columns.checked();  // so that an error leaves it as it is
    return gram_of<T>(kernel, rows, columns, out);
  });
}

// k(x, y) if both are matrices that go together, and None if they need Python's conversions.
py::object gram_if_readable(const Kernel& kernel, py::handle x, py::handle y) {
  const auto attempt = [&]<class T>(T) -> py::object {
    const auto columns = view_of<T>(y), rows = columns ? view_of<T>(x) : columns;
    if (!rows || rows->cols != columns->cols || rows->cols == 0) return {};
    return gram_of<T>(kernel, {*rows, "X"}, {*columns, "Y"}, {});
  };
  py::object gram = attempt(double{});
  if (!gram) gram = attempt(float{});
  return gram ? gram : py::none();
}

py::object diagonal(const Kernel& kernel, const py::array& x) {
  return with_element_type(
      x, [&]<class T>(T) { return py::cast(bulk_gram_diagonal<T>(kernel, input<T>(x, "X"))); });
}

// routine(kernel, x, y, weights), without the GIL.
template <class T, class Routine>
py::object weighted(Routine routine, const Kernel& kernel, py::handle x, py::handle y,
                    py::handle weights, const char* name) {
  const Input<T> rows = input<T>(x, "X"), columns = input<T>(y, "Y"), w = input<T>(weights, name);
  return py::cast([&] {
    const WithoutGil release;
    return routine(kernel, rows, columns, w, Interrupt::kPoll);
  }());
}

py::object matvec(const Kernel& kernel, const py::array& x, py::handle y, py::handle weights) {
  return with_element_type(
      x, [&]<class T>(T) { return weighted<T>(bulk_gram_product<T>, kernel, x, y, weights, "W"); });
}

py::object gradient(const Kernel& kernel, py::handle x, py::handle y, py::handle weights) {
  return weighted<double>(bulk_gradient, kernel, x, y, weights, "w");
}

py::object parameter_gradient(const Kernel& kernel, py::handle x, py::handle y,
                              py::handle weights) {
  return weighted<double>(bulk_parameter_gradient, kernel, x, y, weights, "W");
}

// A C-contiguous copy of a matrix that is_readable().
py::object contiguous(const py::array& matrix) {
  return with_element_type(matrix, [&]<class T>(T) -> py::object {
    const Input<T> from = input<T>(matrix, nullptr);
    const py::array to = new_array<T>(from.rows, from.cols, matrix.ndim() == 1);
    copy_matrix<T>(
        from, {static_cast<T*>(const_cast<void*>(to.data())), from.rows, from.cols, from.cols, 1});
    return to;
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
  module.def("is_clean", &is_clean).def("is_readable", &is_readable).def("contiguous", &contiguous);
  auto bound = bind_stateful<Kernel>(module, "Kernel");
  def_fast<gram_if_readable, 2>(bound, "gram_if_readable");
  bound.def("gram", &gram_matrix).def("diagonal", &diagonal).def("matvec", &matvec);
  bound.def("gradient", &gradient).def("parameter_gradient", &parameter_gradient);
  bound.def(
      "parameter_slopes",
      [](const Kernel& kernel, ConstMatrixRef x, ConstMatrixRef y) {
        return gram_parameter_slopes(kernel, x, PackedPoints<double>(y), Interrupt::kPoll);
      },
      ReleaseGil());
}

}  // namespace klrl::bindings
