#include "capi_table.h"
#include "fast_calls.hpp"
#include "klrl/capi/callback_environment.hpp"
#include "klrl/kernels/expansion.hpp"
#include "klrl/pruning/komp.hpp"
#include "klrl/sparse_coding/lasso.hpp"
#include "klrl/support/require.hpp"
#include "shared_gp.hpp"

namespace klrl::bindings {
namespace {

template <class T>
auto c_buffer(T* values, Index rows, Index columns, const char* name) {
  require(rows >= 0 && columns > 0, name, " cannot have shape (", rows, ", ", columns, ")");
  require(values || rows == 0, name, " is NULL");
  return Eigen::Map<std::conditional_t<std::is_const_v<T>, const Matrix, Matrix>>(values, rows,
                                                                                  columns);
}

Eigen::Map<const Matrix> c_input(const double* values, Index rows, Index columns,
                                 const char* name) {
  const auto matrix = c_buffer(values, rows, columns, name);
  require(all_finite(values, matrix.size()), name, " must be finite, but holds NaN or infinity");
  return matrix;
}

int c_gram(const void* kernel, const double* x, Index n, const double* y, Index m, Index d,
           double* out) {
  return or_python_error([&] {
    const auto rows = c_input(x, n, d, "x"), columns = c_input(y, m, d, "y");
    if (m == 0) return 0;
    auto values = c_buffer(out, n, m, "out");
    bulk_gram<double>(*static_cast<const Kernel*>(kernel), rows, columns, values, Interrupt::kPoll);
    return 0;
  });
}

int c_matvec(const void* kernel, const double* x, Index n, const double* y, Index m, Index d,
             const double* weights, Index outputs, double* out) {
  return or_python_error([&] {
    c_buffer(out, n, outputs, "out") = bulk_gram_product<double>(
        *static_cast<const Kernel*>(kernel), c_input(x, n, d, "x"), c_input(y, m, d, "y"),
        c_input(weights, m, outputs, "weights"), Interrupt::kPoll);
    return 0;
  });
}

Index c_komp(const void* kernel, const double* points, Index n, Index d, double* weights,
             Index outputs, double tol, Index max_size, Index* indices, double* error) {
  return or_python_error([&] {
    require(indices || n == 0, "indices is NULL");
    require(tol >= 0 && max_size >= 0, "tol and max_size must be at least 0");
    const Pruned pruned =
        komp(*static_cast<const Kernel*>(kernel), c_input(points, n, d, "points"),
             c_input(weights, n, outputs, "weights"), tol, max_size, Interrupt::kPoll);
    std::copy(pruned.indices.begin(), pruned.indices.end(), indices);
    std::copy_n(pruned.weights.data(), pruned.weights.size(), weights);
    if (error) *error = pruned.error;
    return std::ssize(pruned.indices);
  });
}

int c_lasso(const double* x, Index n, Index p, const double* y, double alpha, double tol,
            double* coef, double* gap) {
  return or_python_error([&] {
    require(n > 0, "x must have at least one row");
    require(alpha >= 0 && std::isfinite(alpha) && tol >= 0, "alpha and tol must be at least 0");
    const Design design{c_input(x, n, p, "x")};
    const Eigen::Map<const Vector> targets(c_input(y, n, 1, "y").data(), n);
    auto out = c_buffer(coef, p, 1, "coef");
    const LassoResult result =
        lasso(design, targets, alpha, Vector(), {.tol = tol, .interrupt = Interrupt::kPoll});
    out = result.coef;
    if (gap) *gap = result.gap;
    return int{result.converged};
  });
}

int c_gp_update(void* handle, const double* x, const double* y, Index n, double* means,
                double* stds) {
  return or_python_error([&] {
    auto& gp = *static_cast<OnlineGP*>(handle);
    gp.update(c_buffer(x, n, gp.dimension(), "x"), c_buffer(y, n, gp.outputs(), "y"), {means, stds},
              Interrupt::kPoll);
    return 0;
  });
}

int c_gp_predict(void* handle, const double* x, Index n, double* means, double* stds) {
  return or_python_error([&] {
    auto& gp = *static_cast<OnlineGP*>(handle);
    gp.predict(c_buffer(x, n, gp.dimension(), "x"), {means, stds}, Interrupt::kPoll);
    return 0;
  });
}

constexpr KlrlTable kCapiTable{c_gram, c_matvec, c_komp, c_lasso, c_gp_update, c_gp_predict};

// The addresses are those of reset, step, legal_actions and afterstates; 0 stands for none.
CallbackEnvironment make_callback_environment(std::array<std::uintptr_t, 4> addresses,
                                              py::object owner, Spaces spaces, Vector parameters,
                                              Index state_size, Index random_size) {
  CallbackEnvironment::Callbacks callbacks;
  callbacks.reset = reinterpret_cast<decltype(callbacks.reset)>(addresses[0]);
  callbacks.step = reinterpret_cast<decltype(callbacks.step)>(addresses[1]);
  callbacks.legal_actions = reinterpret_cast<decltype(callbacks.legal_actions)>(addresses[2]);
  callbacks.afterstates = reinterpret_cast<decltype(callbacks.afterstates)>(addresses[3]);
  callbacks.owner = shared_without_gil(owner.ptr());
  return {std::move(callbacks), std::move(spaces), std::move(parameters), state_size, random_size};
}

}  // namespace

void bind_capi(py::module_& module) {
  module.attr("capi_table") = py::capsule(&kCapiTable, KLRL_TABLE_CAPSULE);
  module.def("address_of", [](const Kernel& k) { return reinterpret_cast<std::uintptr_t>(&k); });
  module.def("address_of",
             [](SharedGP& gp) { return reinterpret_cast<std::uintptr_t>(&gp.unguarded()); });
  module.def("open_capsule", [](const py::capsule& capsule) {
    return std::pair(reinterpret_cast<std::uintptr_t>(capsule.get_pointer()), capsule.name());
  });
  bind_class<CallbackEnvironment, Environment>(module, "CallbackEnvironment")
      .def(py::init(&make_callback_environment), "addresses"_a, "owner"_a, "spaces"_a,
           "parameters"_a, "state_size"_a, "random_size"_a);
}

}  // namespace klrl::bindings
