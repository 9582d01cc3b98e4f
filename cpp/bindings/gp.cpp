#include <optional>

#include "bindings.hpp"
#include "klrl/gp/online_gp.hpp"
#include "klrl/support/memory.hpp"

namespace klrl::bindings {
namespace {

// For one sample, pybind11's casters and releasing the GIL would cost more than the arithmetic.
constexpr double kMinStreamWorkToReleaseGil = 2e5;

using RowsView = Eigen::Map<const Matrix>;

// `value` if it is already a contiguous float64 array of this width; 1-D counts as one column.
std::optional<RowsView> plain_rows(py::handle value, Index width) {
  const auto& numpy = py::detail::npy_api::get();
  if (Py_TYPE(value.ptr()) != numpy.PyArray_Type_) return {};
  static PyObject* const float64 = py::dtype::of<double>().release().ptr();
  const auto& array = *py::detail::array_proxy(value.ptr());
  constexpr int kPlain = int{py::array::c_style} | py::detail::npy_api::NPY_ARRAY_ALIGNED_;
  if ((array.flags & kPlain) != kPlain ||
      (array.descr != float64 && !numpy.PyArray_EquivTypes_(array.descr, float64)) ||
      !(array.nd == 2 ? array.dimensions[1] == width : array.nd == 1 && width == 1)) {
    return {};
  }
  return RowsView(reinterpret_cast<const double*>(array.data), array.dimensions[0], width);
}

py::array new_doubles(Index rows, Index columns, bool flat) {
  require_memory(8.0 * rows * columns, "the predictions");
  const auto& numpy = py::detail::npy_api::get();
  const Py_intptr_t shape[] = {rows, columns};
  PyObject* const array =
      numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, py::dtype::of<double>().release().ptr(),
                                  flat ? 1 : 2, shape, nullptr, nullptr, 0, nullptr);
  if (!array) throw py::error_already_set();
  return py::reinterpret_steal<py::array>(array);
}

template <class Body>
void run_on_rows(const OnlineGP& gp, Index rows, Body body) {
  std::optional<py::gil_scoped_release> release;
  const double size = gp.size() + 32;
  if (rows * size * (size + gp.dimension() + gp.outputs()) >= kMinStreamWorkToReleaseGil) {
    release.emplace();
  }
  body();
}

// The means, or (means, stds), that body(predictions) writes.
template <class Body>
py::object collect_predictions(const OnlineGP& gp, Index rows, bool flat, bool with_std,
                               Body body) {
  py::array means = new_doubles(rows, gp.outputs(), flat && gp.outputs() == 1);
  std::optional<py::array> stds;
  if (with_std) stds = new_doubles(rows, 1, true);
  const OnlineGP::Predictions out{static_cast<double*>(means.mutable_data()),
                                  stds ? static_cast<double*>(stds->mutable_data()) : nullptr};
  run_on_rows(gp, rows, [&] { body(out); });
  return stds ? py::object(py::make_tuple(means, *stds)) : py::object(means);
}

// These three do nothing, and return False or None, for input that Python has to convert first.
bool update_plain(OnlineGP& gp, py::handle points, py::handle targets) {
  const auto x = plain_rows(points, gp.dimension()), y = plain_rows(targets, gp.outputs());
  if (!x || !y) return false;
  run_on_rows(gp, x->rows(), [&] { gp.update(*x, *y, {}, Interrupt::kPoll); });
  return true;
}

py::object predict_update_plain(OnlineGP& gp, py::handle points, py::handle targets,
                                bool with_std) {
  const auto x = plain_rows(points, gp.dimension()), y = plain_rows(targets, gp.outputs());
  if (!x || !y) return py::none();
  const bool flat = py::detail::array_proxy(targets.ptr())->nd == 1;
  return collect_predictions(gp, x->rows(), flat, with_std,
                             [&](auto out) { gp.update(*x, *y, out, Interrupt::kPoll); });
}

py::object predict_plain(OnlineGP& gp, py::handle points, bool flat, bool with_std) {
  const auto x = plain_rows(points, gp.dimension());
  if (!x) return py::none();
  return collect_predictions(gp, x->rows(), flat, with_std,
                             [&](auto out) { gp.predict(*x, out, Interrupt::kPoll); });
}

}  // namespace

void bind_gp(py::module_& module) {
  bind_stateful<OnlineGP>(module, "OnlineGP")
      .def(py::init([](const Kernel& kernel, Index dimension, Index outputs, double noise,
                       double novelty, Index max_size, double forgetting) {
             return OnlineGP(kernel, dimension, outputs, {noise, novelty, max_size, forgetting});
           }),
           "kernel"_a, "dimension"_a, "outputs"_a, "noise"_a, "novelty"_a, "max_size"_a,
           "forgetting"_a)
      .def_property_readonly("size", &OnlineGP::size)
      .def_property_readonly("dimension", &OnlineGP::dimension)
      .def_property_readonly("outputs", &OnlineGP::outputs)
      .def_property_readonly("samples", &OnlineGP::samples)
      .def_property_readonly("log_likelihood", &OnlineGP::log_likelihood)
      .def("points", [](const OnlineGP& gp) { return Matrix(gp.dictionary().points()); })
      .def("coefficients", [](OnlineGP& gp) { return gp.coefficients(); })
      .def("update", &update_plain)
      .def("predict_update", &predict_update_plain)
      .def("predict", &predict_plain);
}

}  // namespace klrl::bindings
