#include "bindings.hpp"
#include "klrl/gp/batch_posterior.hpp"
#include "klrl/gp/local_evidence.hpp"
#include "klrl/gp/local_gp.hpp"
#include "klrl/gp/metric_evidence.hpp"

namespace klrl::bindings {
namespace {

using RowNumbers = ConstMatrixRefOf<Index>;

void bind_losses(py::module_& module) {
  bind_class<MetricLoss>(module, "MetricLoss")
      .def_readonly("value", &MetricLoss::value)
      .def_readonly("by_log_variance", &MetricLoss::by_log_variance)
      .def_readonly("by_log_noise", &MetricLoss::by_log_noise)
      .def_readonly("by_log_linear", &MetricLoss::by_log_linear)
      .def_readonly("by_u", &MetricLoss::by_u)
      .def_readonly("by_points", &MetricLoss::by_points);
  module.def(
      "metric_loss",
      [](ConstMatrixRef u, ConstMatrixRef linear, ConstVectorRef y, ConstVectorRef weights,
         double variance, double noise, const std::optional<Matrix>& points, double trace) {
        const MetricProblem problem{u, linear, y, weights, variance, noise};
        return points ? sparse_metric_loss(problem, *points, trace, Interrupt::kPoll)
                      : exact_metric_loss(problem, Interrupt::kPoll);
      },
      ReleaseGil());

  bind_class<LocalLoss>(module, "LocalLoss")
      .def_readonly("value", &LocalLoss::value)
      .def_readonly("by_log_variance", &LocalLoss::by_log_variance)
      .def_readonly("by_log_noise", &LocalLoss::by_log_noise)
      .def_readonly("by_metric", &LocalLoss::by_metric)
      .def_readonly("errors", &LocalLoss::errors);
  module.def(
      "local_loss",
      [](ConstMatrixRef x, ConstVectorRef y, ConstVectorRef weights, RowNumbers groups,
         ConstMatrixRef metric, double nu, double variance, double noise, double floor) {
        return local_loss({x, y, weights, groups, metric, nu, variance, noise, floor},
                          Interrupt::kPoll);
      },
      ReleaseGil());
}

void bind_batch_posterior(py::module_& module) {
  bind_stateful<BatchPosterior>(module, "BatchPosterior")
      .def(py::init([](const Kernel& kernel, ConstMatrixRef u, ConstMatrixRef linear,
                       ConstVectorRef y, ConstVectorRef noises, std::optional<Matrix> points) {
        const WithoutGil release;
        const BatchPosterior::Table table{u, linear, y, noises};
        return points ? BatchPosterior(kernel, std::move(*points), table, Interrupt::kPoll)
                      : BatchPosterior(kernel, table, Interrupt::kPoll);
      }))
      .def_property_readonly("points", &BatchPosterior::points)
      .def_property_readonly("coefficients", &BatchPosterior::coefficients)
      .def_property_readonly("slopes", &BatchPosterior::slopes)
      .def(
          "means",
          [](const BatchPosterior& posterior, ConstMatrixRef u, ConstMatrixRef linear) {
            return posterior.means(u, linear, Interrupt::kPoll);
          },
          ReleaseGil())
      .def(
          "variances",
          [](const BatchPosterior& posterior, ConstMatrixRef u, ConstMatrixRef linear) {
            return posterior.variances(u, linear, Interrupt::kPoll);
          },
          ReleaseGil())
      .def(
          "covariance",
          [](const BatchPosterior& posterior, ConstMatrixRef u, ConstMatrixRef linear,
             double allowance) {
            return posterior.covariance(u, linear, allowance, Interrupt::kPoll);
          },
          ReleaseGil())
      .def(
          "precision",
          [](const BatchPosterior& posterior) { return posterior.precision(Interrupt::kPoll); },
          ReleaseGil());
}

void bind_neighbours(py::module_& module) {
  module.def(
      "nearest_rows",
      [](ConstMatrixRef points, ConstMatrixRef x, Index count) {
        return KdTree(points).nearest(x, count, Interrupt::kPoll);
      },
      ReleaseGil());
  bind_stateful<LocalGP>(module, "LocalGP")
      .def(py::init([](std::optional<Kernel> kernel, Matrix points, Vector targets, Vector noises,
                       Vector search_scales) {
        const WithoutGil release;
        return LocalGP(std::move(kernel), std::move(points), std::move(targets), std::move(noises),
                       std::move(search_scales));
      }))
      .def_property_readonly("points", &LocalGP::points)
      .def_property_readonly("noises", &LocalGP::noises)
      .def(
          "neighbours",
          [](const LocalGP& gp, ConstMatrixRef x, Index count) {
            return gp.neighbours(x, count, Interrupt::kPoll);
          },
          ReleaseGil())
      .def(
          "predict",
          [](const LocalGP& gp, ConstMatrixRef x, RowNumbers near, bool with_weights) {
            auto out = gp.predict(x, near, with_weights, Interrupt::kPoll);
            return std::tuple(std::move(out.means), std::move(out.variances),
                              std::move(out.innovations), std::move(out.target_weights),
                              std::move(out.coefficients));
          },
          ReleaseGil());
}

}  // namespace

void bind_batch_gp(py::module_& module) {
  bind_losses(module);
  bind_batch_posterior(module);
  bind_neighbours(module);
}

}  // namespace klrl::bindings
