"""dlib's `krls` (Debian: libdlib-dev), compiled for this CPU and looping in C++."""

import copy
import os
import subprocess
import weakref
from ctypes import CDLL, c_double, c_long, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy

SOURCE = Path(__file__).resolve().with_suffix(".cpp")
BUILD = SOURCE.parents[2] / "build" / "peers"


@cache
def library(dimension: int) -> CDLL:
    arch = os.environ.get("DLIB_ARCH", "native")
    built = BUILD / f"dlib_krls_{dimension}_{arch}.so"
    if not built.exists() or built.stat().st_mtime < SOURCE.stat().st_mtime:
        BUILD.mkdir(parents=True, exist_ok=True)
        # The system's BLAS may be the slow reference one, so dlib gets SciPy's OpenBLAS.
        openblas = next((Path(scipy.__file__).parents[1] / "scipy.libs").glob("*openblas*"))
        routines = ["daxpy", "ddot", "dgemm", "dgemv", "dger", "dscal"]
        command = ["c++", "-O3", f"-march={arch}", "-DNDEBUG", "-shared", "-fPIC", SOURCE]
        command += [f"-DDIMENSION={dimension}", *(f"-Dcblas_{r}=scipy_cblas_{r}" for r in routines)]
        command += [openblas, f"-Wl,-rpath,{openblas.parent}", "-ldlib", "-o", built]
        subprocess.run(command, check=True)
    loaded = CDLL(str(built))
    for function, result, arguments in [
        (loaded.krls_new, c_void_p, [c_double, c_double, c_long]),
        (loaded.krls_copy, c_void_p, [c_void_p]),
        (loaded.krls_free, None, [c_void_p]),
        (loaded.krls_size, c_long, [c_void_p]),
        (loaded.krls_predict_update, None, [c_void_p, c_void_p, c_void_p, c_long, c_void_p]),
    ]:
        function.restype, function.argtypes = result, arguments
    return loaded


class Krls:
    def __init__(self, dimension: int, length: float, tolerance: float, max_size: int) -> None:
        self._library = library(dimension)
        self._own(self._library.krls_new(0.5 / length**2, tolerance, max_size))

    def _own(self, handle: int) -> None:
        self._handle = handle
        weakref.finalize(self, self._library.krls_free, handle)

    def __deepcopy__(self, memo: object) -> Self:
        other = copy.copy(self)
        other._own(self._library.krls_copy(self._handle))
        return other

    @property
    def size(self) -> int:
        return int(self._library.krls_size(self._handle))

    def predict_update(self, X: Any, y: Any) -> Any:
        out = np.empty(len(X))
        pointers = X.ctypes.data, y.ctypes.data
        self._library.krls_predict_update(self._handle, *pointers, len(X), out.ctypes.data)
        return out
