#include "klrl/support/state.hpp"

#include "klrl/support/require.hpp"

namespace klrl {
namespace {

void require_extent(const std::string& name, const char* unit, Index actual, Index expected) {
  require(expected == State::kAnySize || actual == expected, "state entry '", name, "' has ",
          actual, " ", unit, ", expected ", expected);
}

}  // namespace

State& State::set(const std::string& name, Value value) {
  values_.insert_or_assign(name, std::move(value));
  return *this;
}

State& State::set_child(const std::string& name, State child) {
  return set(name, std::make_shared<const State>(std::move(child)));
}

template <class T>
const T& State::get(const std::string& name, const char* expected) const {
  const auto entry = values_.find(name);
  require(entry != values_.end(), "state entry '", name, "' is missing");
  const T* value = std::get_if<T>(&entry->second);
  require(value != nullptr, "state entry '", name, "' is not ", expected);
  return *value;
}

bool State::flag(const std::string& name) const { return get<bool>(name, "a boolean"); }

Index State::integer(const std::string& name) const { return get<Index>(name, "an integer"); }

Index State::count(const std::string& name) const {
  require(integer(name) >= 0, "state entry '", name, "' is negative");
  return integer(name);
}

double State::real(const std::string& name) const { return get<double>(name, "a real number"); }

const std::string& State::text(const std::string& name) const {
  return get<std::string>(name, "text");
}

const Indices& State::indices(const std::string& name, Index size) const {
  const auto& value = get<Indices>(name, "an integer vector");
  require_extent(name, "values", std::ssize(value), size);
  return value;
}

const Vector& State::vector(const std::string& name, Index size) const {
  const auto& value = get<Vector>(name, "a real vector");
  require_extent(name, "values", value.size(), size);
  return value;
}

const Matrix& State::matrix(const std::string& name, Index rows, Index cols) const {
  const auto& value = get<Matrix>(name, "a real matrix");
  require_extent(name, "rows", value.rows(), rows);
  require_extent(name, "columns", value.cols(), cols);
  return value;
}

const State& State::child(const std::string& name) const {
  return *get<Child>(name, "a nested state");
}

}  // namespace klrl
