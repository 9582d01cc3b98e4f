#include "bindings.hpp"

namespace klrl::bindings {

void bind_lifelong(py::module_&) {}

}  // namespace klrl::bindings
