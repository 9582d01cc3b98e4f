#include "bindings.hpp"
#include "klrl/dictionary/pivoting.hpp"
#include "klrl/linalg/dense.hpp"
#include "klrl/parts/acting.hpp"
#include "klrl/parts/regression.hpp"
#include "klrl/support/require.hpp"

namespace klrl::bindings {
namespace {

// A property that lists get(buffer, t) for each transition t.
template <class Get>
auto for_each_transition(Get get) {
  return [get](const Buffer& buffer) {
    py::array_t<decltype(get(buffer, 0))> out(buffer.size());
    auto* const values = out.mutable_data();
    for (Index t = 0; t < buffer.size(); ++t) values[t] = get(buffer, t);
    return out;
  };
}

template <class Value>
auto field_of_transitions(Value Transition::* field) {
  return for_each_transition(
      [field](const Buffer& buffer, Index t) { return buffer.transitions()[t].*field; });
}

using Flags = Eigen::Matrix<bool, Eigen::Dynamic, 1>;

Index intern(Buffer& buffer, const Vector& observation, const Flags& legal) {
  require(observation.size() == buffer.observation_size() && legal.size() == buffer.action_count(),
          "the buffer is for other observations or actions");
  return buffer.intern(observation.data(), reinterpret_cast<const std::uint8_t*>(legal.data()));
}

void append(Buffer& buffer, const Vector& observation, const Flags& legal, const Vector& action,
            double reward, const Vector& next, const Flags& next_legal, bool terminated,
            bool truncated) {
  require(action.size() == buffer.actions().cols(), "the buffer is for other actions");
  const Index state = intern(buffer, observation, legal);
  buffer.add({state, intern(buffer, next, next_legal), reward, ending_of(terminated, truncated),
              std::numeric_limits<double>::quiet_NaN()},
             action.data());
}

void bind_buffer(py::module_& module) {
  bind_stateful<Buffer>(module, "Buffer")
      .def(py::init<Index, Index, Index, Index>(), "observation_size"_a, "action_count"_a,
           "action_size"_a, "capacity"_a)
      .def_property_readonly("size", &Buffer::size)
      .def_property_readonly("added", &Buffer::added)
      .def_property_readonly("state_count", &Buffer::state_count)
      .def_property_readonly("observations",
                             [](const Buffer& b) { return Matrix(b.observations()); })
      .def_property_readonly("actions", [](const Buffer& b) { return Matrix(b.actions()); })
      .def_property_readonly("legal",
                             [](const Buffer& b) {
                               return py::array_t<bool>({b.state_count(), b.action_count()},
                                                        reinterpret_cast<const bool*>(b.legal(0)));
                             })
      .def_property_readonly("states", field_of_transitions(&Transition::state))
      .def_property_readonly("next_states", field_of_transitions(&Transition::next))
      .def_property_readonly("rewards", field_of_transitions(&Transition::reward))
      .def_property_readonly("episode_returns", field_of_transitions(&Transition::episode_return))
      .def_property_readonly("terminated", for_each_transition([](const Buffer& b, Index t) {
                               return b.transitions()[t].ending == Ending::kTerminated;
                             }))
      .def_property_readonly(
          "continues", for_each_transition([](const Buffer& b, Index t) { return b.continues(t); }))
      .def("append", &append, "observation"_a, "legal"_a, "action"_a, "reward"_a, "next"_a,
           "next_legal"_a, "terminated"_a, "truncated"_a)
      .def(
          "redirect_last",
          [](Buffer& b, const Vector& next, const Flags& legal) {
            b.redirect_last(intern(b, next, legal));
          },
          "next"_a, "legal"_a)
      .def("latest", &Buffer::latest, "count"_a)
      .def("extend", &Buffer::extend, "other"_a, "first"_a, "count"_a);
  module.def("discounted_sums", &discounted_sums, "terms"_a, "decays"_a);

  bind_class<GaussianActor, Actor>(module, "GaussianActor")
      .def(py::init<const KernelFunction&, Vector, double>(), "mean"_a, "sigma"_a,
           "correlation"_a = 0.0, py::keep_alive<1, 2>());
  bind_class<GreedyActor, Actor>(module, "GreedyActor")
      .def(py::init<const KernelFunction&, std::optional<double>>(), "values"_a,
           "epsilon"_a = py::none(), py::keep_alive<1, 2>());
  module.def("collect", &collect, "actor"_a, "environment"_a, "buffer"_a, "seed"_a, "segment"_a,
             "least"_a, "most"_a, ReleaseGil());
}

void bind_functions(py::module_& module) {
  bind_class<ColumnScales>(module, "ColumnScales")
      .def(py::init<ConstMatrixRef>(), "x"_a)
      .def_readonly("centre", &ColumnScales::centre)
      .def_readonly("deviation", &ColumnScales::deviation)
      .def_readonly("low", &ColumnScales::low)
      .def_readonly("high", &ColumnScales::high)
      .def_readonly("two_valued", &ColumnScales::two_valued)
      .def_readonly("drifting", &ColumnScales::drifting);
  bind_stateful<Scaler>(module, "Scaler")
      .def(py::init<Index>(), "dimension"_a)
      .def(py::init<Vector, Matrix>(), "centre"_a, "metric"_a)
      .def_property_readonly("centre", &Scaler::centre)
      .def_property_readonly("metric", &Scaler::metric)
      .def("__call__", py::overload_cast<ConstMatrixRef>(&Scaler::apply, py::const_), "x"_a);
  bind_stateful<KernelFunction>(module, "KernelFunction")
      .def(py::init<Kernel, Scaler, Matrix, ConstMatrixRef, Vector, Matrix>(), "kernel"_a,
           "scaler"_a, "points"_a, "coefficients"_a, "offset"_a, "slopes"_a = Matrix())
      .def_property_readonly("size", &KernelFunction::size)
      .def_property_readonly("kernel", [](const KernelFunction& f) { return f.kernel(); })
      .def_property_readonly("scaler", &KernelFunction::scaler)
      .def_property_readonly("points", [](const KernelFunction& f) { return f.points(); })
      .def_property_readonly("coefficients",
                             [](const KernelFunction& f) { return f.coefficients(); })
      .def_property_readonly("slopes", [](const KernelFunction& f) { return f.slopes(); })
      .def_property_readonly("offset", [](const KernelFunction& f) { return f.offset(); })
      // It keeps the GIL, so that a control loop never waits to take it again.
      .def(
          "at",
          [](const KernelFunction& f, const Vector& x) {
            require(x.size() == f.dimension(), "x must have ", f.dimension(), " values");
            Vector scratch = f.new_scratch(), values(f.outputs());
            f.values(x.data(), scratch, values.data());
            return values;
          },
          "x"_a)
      .def("pull_back", &KernelFunction::pull_back, "x"_a, "cotangents"_a, ReleaseGil())
      .def("gradients", &KernelFunction::gradients, "x"_a, ReleaseGil())
      .def("__call__", py::overload_cast<ConstMatrixRef>(&KernelFunction::values, py::const_),
           "x"_a, ReleaseGil());
}

void bind_regression(py::module_& module) {
  bind_stateful<Regression>(module, "Regression")
      .def(py::init<>())
      .def_property_readonly("size", &Regression::size)
      .def_property_readonly("weight", &Regression::weight)
      .def_property_readonly("trace", &Regression::trace)
      .def("add", &Regression::add, "features"_a, "weights"_a = py::none(), "kept"_a = 1.0,
           ReleaseGil())
      .def("add_instrumented", &Regression::add_instrumented, "instruments"_a, "features"_a,
           "kept"_a = 1.0, ReleaseGil())
      .def("factorize", &Regression::factorize, "ridge"_a, "penalty"_a = py::none(), ReleaseGil())
      .def("solve", &Regression::solve, "b"_a, ReleaseGil())
      .def("fit", &Regression::fit, "features"_a, "targets"_a, "weights"_a = py::none(),
           ReleaseGil())
      .def("leave_one_out_errors", &Regression::leave_one_out_errors, "features"_a, "targets"_a,
           "weights"_a = py::none(), ReleaseGil());
  module.def("grow_and_featurize", &grow_and_featurize, "dictionary"_a, "x"_a, "novelty"_a,
             "max_size"_a, ReleaseGil());
  module.def(
      "values_at_points",
      [](const Dictionary& dictionary, ConstMatrixRef weights) {
        return product(Matrix(dictionary.upper().triangularView<Eigen::Upper>()), weights,
                       Product::kAtB);
      },
      "dictionary"_a, "weights"_a);
  module.def(
      "lower_factor",
      [](Matrix a) {
        require(a.rows() == a.cols() && cholesky(a), "the matrix must be positive definite");
        return Matrix(a.triangularView<Eigen::Upper>().transpose());
      },
      "a"_a);
  // NumPy's own products round differently with the number of threads.
  module.def(
      "matmul",
      [](ConstMatrixRef a, ConstMatrixRef b, bool transpose_a, bool transpose_b) {
        require(!(transpose_a && transpose_b), "at most one factor may be transposed");
        return product(a, b,
                       transpose_a   ? Product::kAtB
                       : transpose_b ? Product::kABt
                                     : Product::kAB);
      },
      "a"_a, "b"_a, "transpose_a"_a = false, "transpose_b"_a = false, ReleaseGil());
}

}  // namespace

void bind_parts(py::module_& module) {
  bind_functions(module);
  bind_regression(module);
  bind_buffer(module);
}

}  // namespace klrl::bindings
