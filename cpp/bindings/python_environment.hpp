// The environment interface over klrl.envs.adapter.FlatEnv, which wraps a Gymnasium environment.
#pragma once

#include "bindings.hpp"
#include "klrl/envs/environment.hpp"

namespace klrl::bindings {

class PythonEnvironment : public Environment {
 public:
  PythonEnvironment(py::object flat, Spaces spaces);
  ~PythonEnvironment() override;

  void afterstates(const double* observation, MatrixRef out, ActionMask& legal) const override;
  std::unique_ptr<Environment> clone() const override;
  bool runs_in_parallel() const override { return false; }

 private:
  void start(std::uint64_t seed) override;
  Outcome advance(const double* action) override;
  void read_state(py::handle observation, py::handle mask);

  py::object flat_;
};

}  // namespace klrl::bindings
