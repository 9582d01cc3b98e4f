// Built for the baseline, so it can be asked about the CPU before any other module is loaded.
#include <Python.h>

namespace {

// The highest x86-64 level that the CPU and the operating system support; 1 elsewhere.
PyObject* level(PyObject*, PyObject*) {
  long found = 1;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2")) {
    found = 3;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
      found = 4;
    }
  }
#endif
  return PyLong_FromLong(found);
}

PyMethodDef methods[] = {{"level", level, METH_NOARGS, nullptr}, {}};
PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_cpu", nullptr, 0, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace

PyMODINIT_FUNC PyInit__cpu() { return PyModule_Create(&definition); }
