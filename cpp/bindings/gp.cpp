#include <optional>

#include "fast_calls.hpp"
#include "klrl/gp/evidence.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"
#include "shared_gp.hpp"

namespace klrl::bindings {
namespace {

// For one sample, releasing the GIL would cost more than the arithmetic.
constexpr double kMinStreamWorkToReleaseGil = 2e5;

using RowsView = Eigen::Map<const Matrix>;

// `value` if it is already a contiguous float64 array of this width; 1-D counts as one column.
std::optional<RowsView> plain_rows(py::handle value, Index width) {
  const auto* const array = plain_array<double>(value);
  if (!array || !(array->nd == 2 ? array->dimensions[1] == width : array->nd == 1 && width == 1)) {
    return {};
  }
  return RowsView(reinterpret_cast<const double*>(array->data), array->dimensions[0], width);
}

// Null for None. Python has checked their values.
const double* row_noises(py::handle value, Index rows) {
  if (value.is_none()) return nullptr;
  const auto noises = plain_rows(value, 1);
  require(noises && noises->rows() == rows, "noise must have a variance for each row of X");
  return noises->data();
}

bool is_true(py::handle value) { return py::bool_(py::reinterpret_borrow<py::object>(value)); }

// Calls body(), without the GIL unless these rows are little work.
template <class Body>
void run_on_rows(const OnlineGP& gp, Index rows, Body body) {
  const double size = gp.size() + 32;
  if (rows * size * (size + gp.dimension() + gp.outputs()) < kMinStreamWorkToReleaseGil) {
    return body();
  }
  const WithoutGil release;
  body();
}

// The means, or (means, stds), that body(predictions) writes.
template <class Body>
py::object collect_predictions(const OnlineGP& gp, Index rows, bool flat, bool with_std,
                               Body body) {
  require_memory(8.0 * rows * (gp.outputs() + with_std), "the predictions");
  py::array means = new_array<double>(rows, gp.outputs(), flat && gp.outputs() == 1);
  std::optional<py::array> stds;
  if (with_std) stds = new_array<double>(rows, 1, true);
  const OnlineGP::Predictions out{static_cast<double*>(means.mutable_data()),
                                  stds ? static_cast<double*>(stds->mutable_data()) : nullptr};
  run_on_rows(gp, rows, [&] { body(out); });
  if (stds) return py::make_tuple(means, *stds);
  return means;
}

// These three do nothing, and return False or None, for input that Python has to convert first.
py::object update_plain(SharedGP& shared, py::handle points, py::handle targets,
                        py::handle noises) {
  return shared.writing([&](OnlineGP& gp) {
    const auto x = plain_rows(points, gp.dimension()), y = plain_rows(targets, gp.outputs());
    if (!x || !y) return py::bool_(false);
    const OnlineGP::RowNoise row_noise{row_noises(noises, x->rows()), 0};
    run_on_rows(gp, x->rows(), [&] { gp.update(*x, *y, {}, Interrupt::kPoll, row_noise); });
    return py::bool_(true);
  });
}

py::object predict_update_plain(SharedGP& shared, py::handle points, py::handle targets,
                                py::handle noises, py::handle return_std, py::handle max_error) {
  const bool with_std = is_true(return_std);
  return shared.writing([&](OnlineGP& gp) -> py::object {
    const auto x = plain_rows(points, gp.dimension()), y = plain_rows(targets, gp.outputs());
    if (!x || !y) return py::none();
    const bool flat = py::detail::array_proxy(targets.ptr())->nd == 1;
    const OnlineGP::RowNoise row_noise{row_noises(noises, x->rows()), max_error.cast<double>()};
    return collect_predictions(gp, x->rows(), flat, with_std, [&](auto out) {
      gp.update(*x, *y, out, Interrupt::kPoll, row_noise);
    });
  });
}

py::object predict_plain(SharedGP& shared, py::handle points, py::handle flat,
                         py::handle return_std) {
  const bool with_std = is_true(return_std);
  return shared.reading([&](OnlineGP& gp) -> py::object {
    const auto x = plain_rows(points, gp.dimension());
    if (!x) return py::none();
    return collect_predictions(gp, x->rows(), is_true(flat), with_std,
                               [&](auto out) { gp.predict(*x, out, Interrupt::kPoll); });
  });
}

// Binds read(gp) under the model's lock.
template <class Read>
auto locked_getter(Read read) {
  return [read](const SharedGP& shared) {
    return shared.reading([&](OnlineGP& gp) { return std::invoke(read, gp); });
  };
}

// Binds gp.method(x) under the model's lock, without the GIL.
template <class Method>
auto locked_method(Method method) {
  return [method](const SharedGP& shared, ConstMatrixRef x) {
    return shared.reading([&](OnlineGP& gp) {
      const WithoutGil release;
      return (gp.*method)(x, Interrupt::kPoll);
    });
  };
}

py::object evidence_tuple(const Kernel& kernel, ConstMatrixRef x, ConstMatrixRef y,
                          ConstVectorRef noises, bool with_derivatives) {
  std::optional<Evidence> found;
  {
    const WithoutGil release;
    found = evidence(kernel, x, y, noises, with_derivatives, Interrupt::kPoll);
  }
  if (!found) return py::none();
  return py::make_tuple(found->data_fits, found->log_determinant, found->gradient,
                        found->information, found->errors, found->variances);
}

}  // namespace

void bind_gp(py::module_& module) {
  auto bound = bind_stateful<SharedGP>(module, "OnlineGP");
  bound
      .def(py::init([](const Kernel& kernel, Index dimension, Index outputs, double noise,
                       double novelty, Index max_size, double forgetting, double noise_share) {
             return SharedGP(
                 {kernel, dimension, outputs, {noise, novelty, max_size, forgetting, noise_share}});
           }),
           "kernel"_a, "dimension"_a, "outputs"_a, "noise"_a, "novelty"_a, "max_size"_a,
           "forgetting"_a, "noise_share"_a = 0.0)
      .def_property_readonly("size", locked_getter(&OnlineGP::size))
      .def_property_readonly("dimension", locked_getter(&OnlineGP::dimension))
      .def_property_readonly("outputs", locked_getter(&OnlineGP::outputs))
      .def_property_readonly("samples", locked_getter(&OnlineGP::samples))
      .def_property_readonly("log_likelihood", locked_getter(&OnlineGP::log_likelihood))
      .def("points", locked_getter([](OnlineGP& gp) { return Matrix(gp.dictionary().points()); }))
      .def("coefficients", locked_getter(&OnlineGP::coefficients))
      .def("condition",
           [](SharedGP& shared, const Dictionary& dictionary, Matrix information, Matrix projection,
              Index samples, double log_likelihood_of_zero) {
             shared.writing([&](OnlineGP& gp) {
               const WithoutGil release;
               gp.condition(dictionary, std::move(information), std::move(projection), samples,
                            log_likelihood_of_zero, Interrupt::kPoll);
             });
           })
      .def("covariance", locked_method(&OnlineGP::covariance))
      .def("mean_gradient", locked_method(&OnlineGP::mean_gradient))
      .def("std_gradient", locked_method(&OnlineGP::std_gradient))
      .def("require_learnable", [](const SharedGP& shared, ConstMatrixRef x, ConstMatrixRef y) {
        shared.reading([&](OnlineGP& gp) {
          const WithoutGil release;
          gp.require_learnable(x, y);
        });
      });
  def_fast<update_plain, 3>(bound, "update");
  def_fast<predict_update_plain, 5>(bound, "predict_update");
  def_fast<predict_plain, 3>(bound, "predict");
  module.def("evidence", &evidence_tuple);
  module.def(
      "correlate",
      [](ConstMatrixRef normals, ConstMatrixRef covariance, double rounding) {
        return correlate(normals, covariance, rounding, Interrupt::kPoll);
      },
      ReleaseGil());
}

}  // namespace klrl::bindings
