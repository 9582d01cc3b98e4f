// Users' own kernels, which the host finds by the name in their state.
#pragma once

#include <functional>

#include "klrl/kernels/formula.hpp"

namespace klrl {

// The Gram matrix of x (n × d) and y (m × d). Several threads may call it at once.
using GramFunction =
    std::function<Matrix(const Matrix& x, const Matrix& y, const Vector& parameters)>;

// The host's way to find a state's function. It throws if there is none.
void set_custom_kernel_finder(GramFunction (*find)(const State&));

std::shared_ptr<const Formula> read_custom_formula(const State& state, Kernel::Node& node);

}  // namespace klrl
