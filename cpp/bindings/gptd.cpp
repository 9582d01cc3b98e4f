#include "bindings.hpp"

namespace klrl::bindings {

void bind_gptd(py::module_&) {}

}  // namespace klrl::bindings
