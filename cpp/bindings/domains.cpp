#include "bindings.hpp"

namespace klrl::bindings {

void bind_domains(py::module_&) {}

}  // namespace klrl::bindings
