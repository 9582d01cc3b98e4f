#include "bindings.hpp"
#include "klrl/policy/batch.hpp"

namespace klrl::bindings {

void bind_policy(py::module_& module) {
  module.def(
      "lstd_rows",
      [](const Buffer& batch, ConstMatrixRef features, ConstVectorRef rewards, double gamma,
         double lambda, double anchor) {
        LstdRows rows(batch, features, rewards, gamma, lambda, anchor);
        return std::tuple(std::move(rows.traces), std::move(rows.differences),
                          std::move(rows.targets));
      },
      "batch"_a, "features"_a, "rewards"_a, "gamma"_a, "trace_decay"_a, "anchor"_a);
  module.def("depends_on_state", &depends_on_state, "batch"_a, "low"_a, "high"_a);
}

}  // namespace klrl::bindings
