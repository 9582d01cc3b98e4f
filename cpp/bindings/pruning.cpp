#include "bindings.hpp"

namespace klrl::bindings {

void bind_pruning(py::module_&) {}

}  // namespace klrl::bindings
