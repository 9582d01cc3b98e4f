// Built for the baseline, so it can be asked about the CPU before any other module is loaded.
#include <Python.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace {

#ifdef __x86_64__
// Whether CPUID's `leaf` has all of `bits` in ECX.
bool has_bits(unsigned leaf, unsigned bits) {
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid(leaf, &eax, &ebx, &ecx, &edx) && (ecx & bits) == bits;
}

// A compiler may use any feature of a level, and a virtual machine may hide any one of them.
// The builtin also asks whether the operating system saves the wide registers, but older compilers
// do not know every feature by name.
bool has_v3() {
  constexpr unsigned kV2 =
      bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B;
  return has_bits(1, kV2 | bit_AVX | bit_F16C | bit_MOVBE | bit_OSXSAVE) &&
         has_bits(0x80000001, bit_LAHF_LM | bit_ABM) && __builtin_cpu_supports("avx2") &&
         __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
         __builtin_cpu_supports("bmi2");
}

bool has_v4() {
  return has_v3() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512vl");
}
#endif

// The highest x86-64 level that the CPU and the operating system support; 1 elsewhere.
PyObject* level(PyObject*, PyObject*) {
#ifdef __x86_64__
  return PyLong_FromLong(has_v4() ? 4 : has_v3() ? 3 : 1);
#else
  return PyLong_FromLong(1);
#endif
}

PyMethodDef methods[] = {{"level", level, METH_NOARGS, nullptr}, {}};
PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_cpu", nullptr, 0, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace

PyMODINIT_FUNC PyInit__cpu() { return PyModule_Create(&definition); }
