# cython: language_level=3, auto_pickle=False
"""klrl's primitives for `nogil` Cython code. capi.pxd declares and describes them."""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport uintptr_t

import copy

from klrl import _core
from klrl._checks import as_count
from klrl.gp import OnlineGP as _Model
from klrl.kernels import as_kernel


cdef extern from "pythread.h" nogil:
    void* PyThread_allocate_lock()
    void PyThread_free_lock(void*)
    bint PyThread_acquire_lock(void*, bint wait)
    void PyThread_release_lock(void*)


cdef extern from "capi_table.h":
    const char* KLRL_TABLE_CAPSULE

    ctypedef struct KlrlTable:
        int (*gram)(const void*, const double*, Py_ssize_t, const double*, Py_ssize_t, Py_ssize_t,
                    double*) except -1 nogil
        int (*matvec)(const void*, const double*, Py_ssize_t, const double*, Py_ssize_t, Py_ssize_t,
                      const double*, Py_ssize_t, double*) except -1 nogil
        Py_ssize_t (*komp)(const void*, const double*, Py_ssize_t, Py_ssize_t, double*, Py_ssize_t,
                           double, Py_ssize_t, Py_ssize_t*, double*) except -1 nogil
        int (*lasso)(const double*, Py_ssize_t, Py_ssize_t, const double*, double, double, double*,
                     double*) except -1 nogil
        int (*gp_update)(void*, const double*, const double*, Py_ssize_t, double*,
                         double*) except -1 nogil
        int (*gp_predict)(void*, const double*, Py_ssize_t, double*, double*) except -1 nogil


cdef const KlrlTable* table = <const KlrlTable*>PyCapsule_GetPointer(
    _core.capi_table, KLRL_TABLE_CAPSULE
)


cdef class Kernel:
    """A klrl kernel, for the functions of this module."""

    def __cinit__(self, kernel):
        self._native = as_kernel(kernel).native
        self._address = <const void*><uintptr_t>_core.address_of(self._native)


cdef class OnlineGP:
    """A copy of a `klrl.OnlineGP`, for the functions of this module."""

    def __cinit__(self, model, dimension, outputs=1):
        if not isinstance(model, _Model):
            raise TypeError(f"model must be a klrl.OnlineGP, got {model!r}")
        as_kernel(model.kernel, "the model's kernel")
        self.dimension = as_count(dimension, "dimension")
        self.outputs = as_count(outputs, "outputs")
        self._model = copy.deepcopy(model)
        native = self._model._fix_shapes(self.dimension, self.outputs, flat=self.outputs == 1)
        self._address = <void*><uintptr_t>_core.address_of(native)
        self._lock = PyThread_allocate_lock()
        if not self._lock:
            raise MemoryError

    def __dealloc__(self):
        if self._lock:
            PyThread_free_lock(self._lock)

    def model(self):
        """A `klrl.OnlineGP` of what has been learned so far."""
        acquire(self)
        try:
            return copy.deepcopy(self._model)
        finally:
            PyThread_release_lock(self._lock)


cdef const void* address(Kernel kernel) except NULL nogil:
    if kernel is None:
        with gil:
            raise TypeError("kernel must be a klrl.capi.Kernel, got None")
    return kernel._address


cdef int acquire(OnlineGP gp) except -1 nogil:
    if gp is None:
        with gil:
            raise TypeError("gp must be a klrl.capi.OnlineGP, got None")
    if not PyThread_acquire_lock(gp._lock, False):
        with nogil:  # the holder may need the GIL to finish
            PyThread_acquire_lock(gp._lock, True)
    return 0


cdef int gram(Kernel kernel, const double* x, Py_ssize_t n, const double* y, Py_ssize_t m,
              Py_ssize_t d, double* out) except -1 nogil:
    return table.gram(address(kernel), x, n, y, m, d, out)


cdef int matvec(Kernel kernel, const double* x, Py_ssize_t n, const double* y, Py_ssize_t m,
                Py_ssize_t d, const double* weights, Py_ssize_t outputs,
                double* out) except -1 nogil:
    return table.matvec(address(kernel), x, n, y, m, d, weights, outputs, out)


cdef Py_ssize_t komp(Kernel kernel, const double* points, Py_ssize_t n, Py_ssize_t d,
                     double* weights, Py_ssize_t outputs, double tol, Py_ssize_t max_size,
                     Py_ssize_t* indices, double* error) except -1 nogil:
    return table.komp(address(kernel), points, n, d, weights, outputs, tol, max_size, indices, error)


cdef int lasso(const double* x, Py_ssize_t n, Py_ssize_t p, const double* y, double alpha,
               double tol, double* coef, double* gap) except -1 nogil:
    return table.lasso(x, n, p, y, alpha, tol, coef, gap)


cdef int gp_update(OnlineGP gp, const double* x, const double* y, Py_ssize_t n, double* means,
                   double* stds) except -1 nogil:
    acquire(gp)
    try:
        return table.gp_update(gp._address, x, y, n, means, stds)
    finally:
        PyThread_release_lock(gp._lock)


cdef int gp_predict(OnlineGP gp, const double* x, Py_ssize_t n, double* means,
                    double* stds) except -1 nogil:
    acquire(gp)
    try:
        return table.gp_predict(gp._address, x, n, means, stds)
    finally:
        PyThread_release_lock(gp._lock)
