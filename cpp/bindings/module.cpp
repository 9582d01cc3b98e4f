#include "bindings.hpp"

PYBIND11_MODULE(KLRL_MODULE, module) {
  using namespace klrl::bindings;
  bind_support(module);
  bind_kernels(module);
  bind_dictionary(module);
  bind_pruning(module);
  bind_sparse_coding(module);
  bind_gp(module);
  bind_batch_gp(module);
  bind_envs(module);
  bind_domains(module);
  bind_parts(module);
  bind_policy(module);
  bind_gptd(module);
  bind_fitted_q(module);
  bind_dyna(module);
  bind_control(module);
  bind_lifelong(module);
  bind_capi(module);
}
