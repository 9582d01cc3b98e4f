#include "python_environment.hpp"

namespace klrl::bindings {
namespace {

template <class T, class Out>
void copy_values(py::handle from, Out* to, Index count, const char* what) {
  using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;
  const Array values(py::reinterpret_borrow<py::object>(from));
  if (values.size() != count) {
    throw EnvError(std::string("the environment returned ") + what + " of " +
                   std::to_string(values.size()) + " values, but its space has " +
                   std::to_string(count));
  }
  std::copy_n(values.data(), count, to);
}

py::tuple call_method(py::handle object, const char* name, const py::object& argument) {
  const py::object method = object.attr(name);
  PyObject* result;
  call_or_sleep([&] { result = PyObject_CallOneArg(method.ptr(), argument.ptr()); });
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

}  // namespace

PythonEnvironment::PythonEnvironment(py::object flat, Spaces spaces)
    : Environment(std::move(spaces)), flat_(std::move(flat)) {}

PythonEnvironment::~PythonEnvironment() {
  const WithGil gil;
  flat_ = py::object();
}

void PythonEnvironment::start(std::uint64_t seed) {
  const WithGil gil;
  const py::tuple result = call_method(flat_, "reset", py::int_(seed));
  read_state(result[0], result[1]);
}

Outcome PythonEnvironment::advance(const double* action) {
  const WithGil gil;
  const py::object argument = spaces().action_count > 0
                                  ? py::object(py::int_(static_cast<Index>(action[0])))
                                  : py::object(py::array_t<double>(spaces().action_size(), action));
  const py::tuple result = call_method(flat_, "step", argument);
  read_state(result[0], result[1]);
  return {result[2].cast<double>(), result[3].cast<bool>(), result[4].cast<bool>()};
}

void PythonEnvironment::read_state(py::handle observation, py::handle mask) {
  copy_values<double>(observation, observation_.data(), observation_.size(), "an observation");
  if (mask.is_none()) {
    std::fill(legal_.begin(), legal_.end(), 1);
  } else {
    copy_values<bool>(mask, legal_.data(), std::ssize(legal_), "an action mask");
  }
}

void PythonEnvironment::afterstates(const double* observation, MatrixRef out,
                                    ActionMask& legal) const {
  const WithGil gil;
  const py::tuple result = call_method(flat_, "afterstates",
                                       py::array_t<double>(spaces().observation_size, observation));
  Matrix values(spaces().action_count, spaces().observation_size);
  copy_values<double>(result[0], values.data(), values.size(), "afterstates");
  legal.resize(spaces().action_count);
  copy_values<bool>(result[1], legal.data(), std::ssize(legal), "an action mask");
  for (Index action = 0; action < values.rows(); ++action) {
    if (legal[action] && !values.row(action).allFinite()) {
      throw EnvError("the environment returned an afterstate with NaN or infinity");
    }
  }
  out = values;
}

std::unique_ptr<Environment> PythonEnvironment::clone() const {
  const WithGil gil;
  auto copy = std::make_unique<PythonEnvironment>(
      py::module_::import("copy").attr("deepcopy")(flat_), spaces());
  copy->set_time_limit(time_limit());
  return copy;
}

}  // namespace klrl::bindings
