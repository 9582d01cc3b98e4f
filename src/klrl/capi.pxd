# klrl's primitives for Cython: `from klrl cimport capi`. No header or library is needed.
#
# Matrices are contiguous rows of doubles, with the shapes given. No call needs the GIL, and bad
# input raises as it does in Python. An argument marked "optional" may be NULL.

# What an environment's functions return.
cpdef enum:
    RUNNING = 1
    TERMINATED = 2
    TRUNCATED = 3


# Kernel(klrl.RBF(1.0)). Threads may share one.
cdef class Kernel:
    cdef object _native
    cdef const void* _address


# out (n, m) = k(x (n, d), y (m, d)).
cdef int gram(Kernel kernel, const double* x, Py_ssize_t n, const double* y, Py_ssize_t m,
              Py_ssize_t d, double* out) except -1 nogil

# out (n, outputs) = k(x (n, d), y (m, d)) @ weights (m, outputs), without the matrix.
cdef int matvec(Kernel kernel, const double* x, Py_ssize_t n, const double* y, Py_ssize_t m,
                Py_ssize_t d, const double* weights, Py_ssize_t outputs,
                double* out) except -1 nogil

# Prunes points (n, d) with weights (n, outputs), and returns how many are kept. Their rows go to
# the start of indices (n), their new weights to the start of `weights`, and the RKHS distance to
# `error` (optional). max_size = n sets no limit.
cdef Py_ssize_t komp(Kernel kernel, const double* points, Py_ssize_t n, Py_ssize_t d,
                     double* weights, Py_ssize_t outputs, double tol, Py_ssize_t max_size,
                     Py_ssize_t* indices, double* error) except -1 nogil

# coef (p) minimises |y (n) − x (n, p) @ coef|²/(2n) + alpha·|coef|₁. Returns 1 if the duality gap,
# written to `gap` (optional), is within tol·|y|²/(2n), and 0 if not.
cdef int lasso(const double* x, Py_ssize_t n, Py_ssize_t p, const double* y, double alpha,
               double tol, double* coef, double* gap) except -1 nogil


# OnlineGP(klrl.OnlineGP(...), dimension, outputs=1) works on a copy; .model() gives one back.
# Threads that share one take turns.
cdef class OnlineGP:
    cdef readonly Py_ssize_t dimension, outputs
    cdef object _model
    cdef void* _address
    cdef void* _lock


# Learns x (n, dimension) and y (n, outputs). What was predicted for each row before it was learned
# goes to means (n, outputs) and stds (n), both optional.
cdef int gp_update(OnlineGP gp, const double* x, const double* y, Py_ssize_t n, double* means,
                   double* stds) except -1 nogil

# means (n, outputs) and stds (n), both optional, at x (n, dimension).
cdef int gp_predict(OnlineGP gp, const double* x, Py_ssize_t n, double* means,
                    double* stds) except -1 nogil
