"""The built-in kernels. They are computed in cpp/klrl/kernels/kinds.cpp."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from klrl._checks import as_array, as_count, as_real
from klrl.kernels.base import Dims, Kernel, basic_arguments

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class RBF(Kernel, saved_as="RBF"):
    """variance·exp(−r²/2), where r = |(x − y)/length_scale|.

    `length_scale` is one number, or one for each column.
    """

    kind_name = "rbf"
    continuous_params = ("length_scale", "variance")
    length_scale: float | tuple[float, ...]
    variance: float

    def __init__(
        self, length_scale: ArrayLike = 1.0, variance: float = 1.0, *, dims: Dims = None
    ) -> None:
        super().__init__(**_stationary_arguments(length_scale, variance, dims))


class Matern(Kernel, saved_as="Matern"):
    """variance·p(s)·exp(−s), where s = √(2ν)·|(x − y)/length_scale|.

    p(s) is 1, 1 + s and 1 + s + s²/3 for ν = 0.5, 1.5 and 2.5.
    """

    kind_name = "matern"
    continuous_params = ("length_scale", "variance")
    length_scale: float | tuple[float, ...]
    nu: float
    variance: float

    def __init__(
        self,
        length_scale: ArrayLike = 1.0,
        nu: float = 2.5,
        variance: float = 1.0,
        *,
        dims: Dims = None,
    ) -> None:
        super().__init__(
            **_stationary_arguments(length_scale, variance, dims), nu=as_real(nu, "nu")
        )


class RationalQuadratic(Kernel, saved_as="RationalQuadratic"):
    """variance·(1 + r²/(2·alpha))^−alpha, where r = |(x − y)/length_scale|.

    It is a mixture of RBF kernels with different length scales.
    """

    kind_name = "rational_quadratic"
    continuous_params = ("length_scale", "variance", "alpha")
    length_scale: float | tuple[float, ...]
    alpha: float
    variance: float

    def __init__(
        self,
        length_scale: ArrayLike = 1.0,
        alpha: float = 1.0,
        variance: float = 1.0,
        *,
        dims: Dims = None,
    ) -> None:
        super().__init__(
            **_stationary_arguments(length_scale, variance, dims),
            alpha=as_real(alpha, "alpha", positive=True),
        )


class Periodic(Kernel, saved_as="Periodic"):
    """variance·exp(−2·Σ sin²(π(x − y)/period)/length_scale²), where Σ is over the columns."""

    kind_name = "periodic"
    continuous_params = ("length_scale", "variance", "period")
    length_scale: float | tuple[float, ...]
    period: float
    variance: float

    def __init__(
        self,
        length_scale: ArrayLike = 1.0,
        period: float = 1.0,
        variance: float = 1.0,
        *,
        dims: Dims = None,
    ) -> None:
        super().__init__(
            **_stationary_arguments(length_scale, variance, dims),
            period=as_real(period, "period", positive=True),
        )


class Polynomial(Kernel, saved_as="Polynomial"):
    """variance·(x·y + offset)^degree."""

    kind_name = "polynomial"
    continuous_params = ("variance", "offset")
    degree: int
    offset: float
    variance: float

    def __init__(
        self, degree: int = 2, offset: float = 1.0, variance: float = 1.0, *, dims: Dims = None
    ) -> None:
        super().__init__(
            degree=as_count(degree, "degree"),
            offset=as_real(offset, "offset", minimum=0),
            **basic_arguments(variance, dims),
        )


class Linear(Kernel, saved_as="Linear"):
    """variance·x·y."""

    kind_name = "linear"
    variance: float

    def __init__(self, variance: float = 1.0, *, dims: Dims = None) -> None:
        super().__init__(**basic_arguments(variance, dims))


class Delta(Kernel, saved_as="Delta"):
    """variance where x equals y exactly, and 0 elsewhere."""

    kind_name = "delta"
    variance: float

    def __init__(self, variance: float = 1.0, *, dims: Dims = None) -> None:
        super().__init__(**basic_arguments(variance, dims))


def _stationary_arguments(length_scale: ArrayLike, variance: float, dims: Dims) -> dict[str, Any]:
    lengths = as_array(length_scale, "length_scale")
    if lengths.ndim > 1 or lengths.size == 0 or lengths.min() <= 0:
        raise ValueError(
            f"length_scale must be a positive number or one for each column, got {length_scale!r}"
        )
    basic = basic_arguments(variance, dims)
    if basic["dims"] and lengths.size not in (1, len(basic["dims"])):
        raise ValueError(f"length_scale has {lengths.size} values for {len(basic['dims'])} dims")
    return {
        "length_scale": lengths.item() if lengths.size == 1 else tuple(lengths.tolist())
    } | basic
