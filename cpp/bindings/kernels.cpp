#include <optional>

#include "bindings.hpp"
#include "klrl/kernels/expansion.hpp"
#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl::bindings {
namespace {

// Small calls dominate per-step use, and for them pybind11's Eigen caster and releasing the GIL
// would cost more than the arithmetic.
constexpr Index kMinValuesToReleaseGil = 10'000;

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
      out = py::array_t<T>({rows.rows(), columns.rows()});
    }
    require(out->writeable(), "out is read-only");
    auto values = map_matrix<T>(*out);
    {
      std::optional<py::gil_scoped_release> release;
      if (values.size() >= kMinValuesToReleaseGil) release.emplace();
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
      const py::gil_scoped_release release;
      out = bulk_gram_product<T>(kernel, rows, columns, w, Interrupt::kPoll);
    }
    return py::cast(std::move(out));
  });
}

// True for a C-contiguous float32 or float64 array without NaN or infinity.
bool is_clean(const py::array& array) {
  if (!(array.flags() & py::array::c_style)) return false;
  const py::dtype type = array.dtype();
  if (type.byteorder() != '=' ||
      reinterpret_cast<std::uintptr_t>(array.data()) % type.alignment()) {
    return false;
  }
  if (type.num() == py::dtype::num_of<double>()) {
    return all_finite(static_cast<const double*>(array.data()), array.size());
  }
  return type.num() == py::dtype::num_of<float>() &&
         all_finite(static_cast<const float*>(array.data()), array.size());
}

// k(x, y) if both are clean matrices that go together, and None if they need Python's checks.
py::object gram_if_clean(const Kernel& kernel, py::handle x, py::handle y) {
  const py::handle ndarray = reinterpret_cast<PyObject*>(py::detail::npy_api::get().PyArray_Type_);
  if (!py::type::handle_of(x).is(ndarray) || !py::type::handle_of(y).is(ndarray)) return py::none();
  const auto rows = py::reinterpret_borrow<py::array>(x),
             columns = py::reinterpret_borrow<py::array>(y);
  const bool fit = rows.ndim() == 2 && columns.ndim() == 2 && rows.shape(1) == columns.shape(1) &&
                   rows.shape(1) > 0 && rows.itemsize() == columns.itemsize();
  return fit && is_clean(rows) && is_clean(columns) ? gram_matrix(kernel, rows, columns, {})
                                                    : py::none();
}

}  // namespace

void bind_kernels(py::module_& module) {
  module.def("is_clean", &is_clean);
  bind_stateful<Kernel>(module, "Kernel")
      .def("gram", &gram_matrix)
      .def("gram_if_clean", &gram_if_clean)
      .def("diagonal", &diagonal)
      .def("matvec", &matvec)
      .def("require_dimension", &Kernel::require_dimension);
}

}  // namespace klrl::bindings
