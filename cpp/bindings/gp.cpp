#include "bindings.hpp"

namespace klrl::bindings {

void bind_gp(py::module_&) {}

}  // namespace klrl::bindings
