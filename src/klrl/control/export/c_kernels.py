"""The built-in kernels as C functions."""

import math
from collections.abc import Iterator

import numpy as np

from klrl import kernels
from klrl.control.export.c_text import array, number, statement
from klrl.control.export.controller import FAR, columns_read, inverse_lengths
from klrl.kernels import Kernel
from klrl.kernels.base import Product, Sum

_MATERN_FACTORS = {0.5: "", 1.5: "(1.0 + t) * ", 2.5: "(1.0 + t + t * t / 3.0) * "}


def kernel_functions(kernel: Kernel, width: int) -> Iterator[str]:
    """`klrl_kernel(x, y)`, after a function for each part of a sum or product."""
    if not isinstance(kernel, Sum | Product):
        yield _function("klrl_kernel", _body(kernel, width))
        return
    names = [f"klrl_{part.kind_name}_{n}" for n, part in enumerate(kernel.basic_kernels(), 1)]
    for name, part in zip(names, kernel.basic_kernels(), strict=True):
        yield _function(name, _body(part, width))
    yield _function("klrl_kernel", [statement(f"return {_combined(kernel, iter(names))};")])


def _function(name: str, body: list[str]) -> str:
    return "\n".join([f"static double {name}(const double *x, const double *y) {{", *body, "}"])


def _combined(kernel: Kernel, names: Iterator[str], is_factor: bool = False) -> str:
    if isinstance(kernel, Product):
        return f"{_combined(kernel.k1, names, True)} * {_combined(kernel.k2, names, True)}"
    if isinstance(kernel, Sum):
        total = f"{_combined(kernel.k1, names)} + {_combined(kernel.k2, names)}"
        return f"({total})" if is_factor else total
    return f"{next(names)}(x, y)"


def _body(kernel: Kernel, width: int) -> list[str]:
    """A sum over the columns read, and the kernel's function of that sum."""
    variance = number(kernel.params["variance"])
    if isinstance(kernel, kernels.Constant):
        return ["  (void)x, (void)y;", f"  return {variance};"]
    columns, lines, column = columns_read(kernel, width), [], "k"
    if not np.array_equal(columns, np.arange(len(columns))):
        lines.append(array("columns", f"[{len(columns)}]", columns, "  "))
        column = "columns[k]"
    x, y = f"x[{column}]", f"y[{column}]"
    if "length_scale" in kernel.params:
        lines.append(
            array("inverse_length", f"[{len(columns)}]", inverse_lengths(kernel, width), "  ")
        )
        gap = f"({x} - {y})"
        if isinstance(kernel, kernels.Periodic):
            gap = f"sin({number(math.pi / kernel.period)} * {gap})"
        terms = [f"const double gap = {gap} * inverse_length[k];", "sum += gap * gap;"]
    else:
        terms = [f"sum += {x} {'!=' if isinstance(kernel, kernels.Delta) else '*'} {y};"]
    lines += ["  double sum = 0.0;", f"  for (int k = 0; k < {len(columns)}; ++k) {{"]
    lines += [*(f"    {term}" for term in terms), "  }"]
    if isinstance(kernel, kernels.Matern):
        lines.append(f"  const double t = sqrt(fmin({number(2 * kernel.nu)} * sum, {FAR}));")
    return [*lines, f"  return {f'{variance} * ' * (variance != '1.0')}{_profile(kernel)};"]


def _profile(kernel: Kernel) -> str:
    match kernel:
        case kernels.RBF():
            return "exp(-0.5 * sum)"
        case kernels.Matern(nu=nu):
            return f"{_MATERN_FACTORS[nu]}exp(-t)"
        case kernels.RationalQuadratic(alpha=alpha):
            return f"exp({number(-alpha)} * log1p(sum / {number(2 * alpha)}))"
        case kernels.Periodic():
            return "exp(-2.0 * sum)"
        case kernels.Polynomial(offset=offset, degree=degree):
            return f"pow(sum + {number(offset)}, {number(degree)})"
        case kernels.Linear():
            return "sum"
        case kernels.Delta():
            return "(sum == 0.0)"
    raise ValueError(f"this policy cannot be exported: {type(kernel).__name__} has no form in C")
