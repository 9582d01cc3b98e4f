#include "bindings.hpp"
#include "klrl/dictionary/pivoting.hpp"
#include "klrl/linalg/dense.hpp"
#include "klrl/support/require.hpp"

namespace klrl::bindings {

// A dictionary has no lock of its own, so do not share one while it grows. The long calls release
// the GIL, which a kernel written in Python needs on the pool's threads.
void bind_dictionary(py::module_& module) {
  bind_stateful<Dictionary>(module, "Dictionary")
      .def(py::init<Kernel, Index>(), "kernel"_a, "dimension"_a)
      .def_property_readonly("kernel", [](const Dictionary& d) { return d.kernel(); })
      .def_property_readonly("size", &Dictionary::size)
      .def_property_readonly("points", [](const Dictionary& d) { return Matrix(d.points()); })
      .def(
          "features",
          [](const Dictionary& d, ConstMatrixRef x) { return d.features(x, Interrupt::kPoll); },
          ReleaseGil())
      .def("coefficients", &Dictionary::coefficients, "weights"_a)
      .def("change_of_basis", &Dictionary::change_of_basis, "old"_a)
      .def(
          "admit_in_order",
          [](Dictionary& d, ConstMatrixRef x, double threshold, Index max_size) {
            return d.admit_in_order(x, threshold, max_size);
          },
          "x"_a, "threshold"_a, "max_size"_a)
      .def(
          "admit_pivots",
          [](Dictionary& d, ConstMatrixRef x, double threshold, Index max_size) {
            return admit_pivots(d, x, threshold, max_size, Interrupt::kPoll);
          },
          "x"_a, "threshold"_a, "max_size"_a, ReleaseGil())
      .def("remove", [](Dictionary& d, Index index) {
        std::vector<std::pair<double, double>> rotations;
        for (const auto& [c, s] : d.remove(index)) rotations.emplace_back(c, s);
        return rotations;
      });

  // The dense algebra under the dictionary, so that it can be tested at every tile edge.
  module.def(
      "cholesky",
      [](Matrix a) {
        require(cholesky(a, Interrupt::kPoll), "a matrix that should be positive definite is not");
        return a;
      },
      ReleaseGil());
  module.def("solve_positive", &solve_positive);
  module.def("solve_general", &solve_general);
}

}  // namespace klrl::bindings
