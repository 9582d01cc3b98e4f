"""Numbers, arrays, sums and comments as C, which is also C++."""

import math
import re
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_WIDTH = 100


def number(value: float) -> str:
    """The shortest text that gives the same double."""
    return repr(float(value)) if math.isfinite(value) else f"{'-' * int(value < 0)}INFINITY"


def array(name: str, sizes: str, values: NDArray[Any], indent: str = "") -> str:
    """A constant vector or matrix. `sizes` is its brackets."""
    kind, show = ("int", str) if values.dtype.kind in "iu" else ("double", number)
    head, inner = f"{indent}static const {kind} {name}{sizes} = {{", f"{indent}    "
    rows = [", ".join(map(show, row)) for row in np.atleast_2d(values).tolist()]
    if values.ndim == 1 and len(line := f"{head}{rows[0]}}};") <= _WIDTH:
        return line
    if values.ndim == 1:
        return f"{head}\n{_fill(rows[0], inner, inner)}}};"
    body = ",\n".join(_fill(f"{{{row}}}", inner, f"{inner} ") for row in rows)
    return f"{head}\n{body}}};"


def weighted_sum(weights: Iterable[float], terms: Iterable[str]) -> str:
    """Without the terms whose weight is 0."""
    text = " ".join(
        f"{'-' if weight < 0 else '+'} {f'{number(abs(weight))} * ' * (abs(weight) != 1)}{term}"
        for weight, term in zip(map(float, weights), terms, strict=True)
        if weight
    )
    return re.sub(r"^- ", "-", text.removeprefix("+ ")) or "0.0"


def statement(text: str) -> str:
    """A statement at the top level of a function, indented and wrapped."""
    return _fill(text, "  ", "      ")


def comment(paragraphs: Iterable[str]) -> str:
    """A block comment. No text can end it, open another, or form a trigraph."""
    safe = (re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", text) for text in paragraphs)
    return "/*" + "\n *\n".join(_fill(text, " * ", " * ") for text in safe)[2:] + "\n */"


def _fill(text: str, first: str, others: str) -> str:
    return textwrap.fill(
        text,
        _WIDTH - 2,
        initial_indent=first,
        subsequent_indent=others,
        break_long_words=False,
        break_on_hyphens=False,
    )
