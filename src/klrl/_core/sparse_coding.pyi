from klrl._checks import Array

def lasso_path(
    x: Array,
    transposed: bool,
    y: Array,
    alphas: list[float],
    start: Array,
    tol: float,
    max_iter: int,
    /,
) -> list[tuple[Array, float, int, bool]]: ...
def lasso_gram(
    gram: Array,
    xty: Array,
    alpha: float,
    yty: float,
    n_samples: float,
    start: Array,
    tol: float,
    max_iter: int,
    /,
) -> tuple[Array, float, int, bool]: ...
def spanned_squared_norm(gram: Array, xty: Array, /) -> float: ...
