#include "bindings.hpp"
#include "klrl/pruning/komp.hpp"

namespace klrl::bindings {

void bind_pruning(py::module_& module) {
  module.def("komp", [](const Kernel& kernel, ConstMatrixRef points, ConstMatrixRef weights,
                        double tol, Index max_size) {
    Pruned pruned;
    {
      const WithoutGil release;
      pruned = komp(kernel, points, weights, tol, max_size, Interrupt::kPoll);
    }
    return py::make_tuple(to_array(pruned.indices), std::move(pruned.weights), pruned.error);
  });
}

}  // namespace klrl::bindings
