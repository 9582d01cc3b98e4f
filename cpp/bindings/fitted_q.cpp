#include "bindings.hpp"

namespace klrl::bindings {

void bind_fitted_q(py::module_&) {}

}  // namespace klrl::bindings
