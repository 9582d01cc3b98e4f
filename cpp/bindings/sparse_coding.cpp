#include "bindings.hpp"

namespace klrl::bindings {

void bind_sparse_coding(py::module_&) {}

}  // namespace klrl::bindings
