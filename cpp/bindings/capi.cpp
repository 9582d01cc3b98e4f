#include "bindings.hpp"

namespace klrl::bindings {

void bind_capi(py::module_&) {}

}  // namespace klrl::bindings
