// The functions that the chosen core hands to klrl.capi in a capsule. It is plain C, so that one
// baseline module serves every instruction set. src/klrl/capi.pxd describes the arguments.
// None needs the GIL; a failure sets a Python exception and returns −1.
#pragma once

#include <Python.h>

#define KLRL_TABLE_CAPSULE "klrl._core.capi_table"

typedef struct {
  int (*gram)(const void* kernel, const double* x, Py_ssize_t n, const double* y, Py_ssize_t m,
              Py_ssize_t d, double* out);
  int (*matvec)(const void* kernel, const double* x, Py_ssize_t n, const double* y, Py_ssize_t m,
                Py_ssize_t d, const double* weights, Py_ssize_t outputs, double* out);
  Py_ssize_t (*komp)(const void* kernel, const double* points, Py_ssize_t n, Py_ssize_t d,
                     double* weights, Py_ssize_t outputs, double tol, Py_ssize_t max_size,
                     Py_ssize_t* indices, double* error);
  int (*lasso)(const double* x, Py_ssize_t n, Py_ssize_t p, const double* y, double alpha,
               double tol, double* coef, double* gap);
  int (*gp_update)(void* gp, const double* x, const double* y, Py_ssize_t n, double* means,
                   double* stds);
  int (*gp_predict)(void* gp, const double* x, Py_ssize_t n, double* means, double* stds);
} KlrlTable;
