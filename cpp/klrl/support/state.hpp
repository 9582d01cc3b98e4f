// An object's state, as named arrays and plain values. Saving, pickling and copying all use it.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <variant>

#include "klrl/support/types.hpp"

namespace klrl {

// A state may come from a file, so every getter checks the entry's presence, type and shape.
class State {
 public:
  using Child = std::shared_ptr<const State>;
  using Value = std::variant<bool, Index, double, std::string, Indices, Vector, Matrix, Child>;
  static constexpr Index kAnySize = -1;

  State& set(const std::string& name, Value value);
  State& set_child(const std::string& name, State child);

  bool has(const std::string& name) const { return values_.contains(name); }
  bool flag(const std::string& name) const;
  Index integer(const std::string& name) const;
  Index count(const std::string& name) const;  // an integer that is not negative
  double real(const std::string& name) const;
  const std::string& text(const std::string& name) const;
  const Indices& indices(const std::string& name, Index size = kAnySize) const;
  const Vector& vector(const std::string& name, Index size = kAnySize) const;
  const Matrix& matrix(const std::string& name, Index rows = kAnySize, Index cols = kAnySize) const;
  const State& child(const std::string& name) const;

  const std::map<std::string, Value>& values() const { return values_; }

 private:
  template <class T>
  const T& get(const std::string& name, const char* expected) const;

  std::map<std::string, Value> values_;
};

}  // namespace klrl
