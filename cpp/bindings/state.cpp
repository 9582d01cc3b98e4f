// State ↔ a dict of arrays and plain values.
#include "bindings.hpp"
#include "klrl/support/require.hpp"

namespace klrl::bindings {
namespace {

constexpr int kMaxStateDepth = 100;

State::Value array_value(const std::string& name, const py::array& array) {
  const char kind = array.dtype().kind();
  if (kind == 'i' && array.ndim() == 1) {
    const py::array_t<Index, py::array::c_style | py::array::forcecast> values(array);
    return Indices(values.data(), values.data() + values.size());
  }
  require(kind == 'f' && (array.ndim() == 1 || array.ndim() == 2), "state entry '", name,
          "' is an array of the wrong type or rank");
  if (array.ndim() == 1) return array.cast<Vector>();
  return array.cast<Matrix>();
}

State::Value state_value(const std::string& name, py::handle value, int depth) {
  if (py::isinstance<py::bool_>(value)) return value.cast<bool>();
  if (py::isinstance<py::int_>(value)) return value.cast<Index>();
  if (py::isinstance<py::float_>(value)) return value.cast<double>();
  if (py::isinstance<py::str>(value)) return value.cast<std::string>();
  if (py::isinstance<py::array>(value)) return array_value(name, value.cast<py::array>());
  require(py::isinstance<py::dict>(value), "state entry '", name, "' has an unknown type");
  return std::make_shared<const State>(to_state(value, depth + 1));
}

}  // namespace

State to_state(py::handle dict, int depth) {
  require(depth < kMaxStateDepth, "the state is nested too deeply");
  State state;
  for (const auto& [key, value] : dict.cast<py::dict>()) {
    const auto name = key.cast<std::string>();
    state.set(name, state_value(name, value, depth));
  }
  return state;
}

py::dict to_dict(const State& state) {
  const auto convert = []<class T>(const T& value) -> py::object {
    if constexpr (std::is_same_v<T, State::Child>) {
      return to_dict(*value);
    } else if constexpr (std::is_same_v<T, Indices>) {
      return to_array(value);
    } else {
      return py::cast(value, py::return_value_policy::copy);
    }
  };
  py::dict dict;
  for (const auto& [name, value] : state.values()) dict[py::str(name)] = std::visit(convert, value);
  return dict;
}

}  // namespace klrl::bindings
