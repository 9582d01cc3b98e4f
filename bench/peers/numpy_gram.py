"""Gram matrices as fast as NumPy or PyTorch (`xp`) allow: one GEMM, then in-place passes.

The GEMM expands |x − y|², which is quick but loses digits far from the origin.
"""

from typing import Any

import numpy as np

BLOCK_VALUES = 2**16  # passes over this many values stay in cache


def scaled_squared_distances(x: Any, y: Any, factor: float, xp: Any = np) -> tuple[Any, Any]:
    """A and B with A @ B = factor·|x − y|²."""
    x_norms, y_norms = (factor * xp.einsum("ij,ij->i", z, z) for z in (x, y))
    left = xp.column_stack([-2 * factor * x, x_norms, xp.ones_like(x_norms)])
    return left, xp.column_stack([y, xp.ones_like(y_norms), y_norms]).T


def _blocks(left: Any, right: Any, out: Any, xp: Any) -> Any:
    """Blocks of rows of out = left @ right. A deep product is best made at once."""
    deep = left.shape[1] > 16
    if deep:
        xp.matmul(left, right, out=out)
    step = max(BLOCK_VALUES // out.shape[1], 1)
    for top in range(0, len(out), step):
        block = out[top : top + step]
        yield block if deep else xp.matmul(left[top : top + step], right, out=block)


def rbf(x: Any, y: Any, length: float, out: Any, xp: Any = np) -> Any:
    for block in _blocks(*scaled_squared_distances(x, y, -0.5 / length**2, xp), out, xp):
        xp.exp(block, out=block)
    return out


def matern52(x: Any, y: Any, length: float, out: Any, xp: Any = np) -> Any:
    for block in _blocks(*scaled_squared_distances(x, y, 5 / length**2, xp), out, xp):
        s = xp.sqrt(xp.abs(block, out=block))
        block *= 1 / 3
        block += s
        block += 1
        block *= xp.exp(xp.negative(s, out=s), out=s)
    return out
