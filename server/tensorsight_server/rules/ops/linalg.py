"""Decompositions, solvers and other functions of a batch of matrices."""

from ...dims import DIFFERENT, EQUAL, ONE, ZERO, Dim, compare, minimum
from ...values import NONE, DType, Seq, Shape, Tensor, Unknown, Value
from ..core.arguments import as_size, is_none
from ..core.axes import known_dims, trailing
from ..core.broadcasting import broadcast_shapes
from ..core.op import Op, Unsure
from ..core.promotion import FLOAT64, INT32, INT64, accumulated, complex_of, floating, is_exact, real_of
from ..core.registry import rule
from ..core.results import named, result


def _matrices(op: Op, input: Tensor) -> tuple[Shape, Dim, Dim]:
    batch, (rows, columns) = trailing(op, input, 2)
    return batch, rows, columns


def _element(op: Op, input: Tensor) -> DType | None:
    return FLOAT64 if op.numpy and is_exact(input.dtype) else input.dtype


def _squares(op: Op, input: Tensor) -> tuple[Shape, Dim]:
    batch, rows, columns = _matrices(op, input)
    if op.differ(rows, columns):
        op.report(
            "size-mismatch",
            f"{op.subject} needs square matrices, not {op.shown(input)}",
            input,
            (rows, columns),
        )
    return batch, op.unify(rows, columns)


@rule(
    "l: inv cholesky matrix_exp matrix_power",
    "tm: inverse cholesky cholesky_inverse matrix_exp matrix_power",
    "numpy.linalg.inv numpy.linalg.cholesky",
)
def square_function(op: Op, A: Tensor, *more: Value, **options: Value) -> Tensor:
    batch, size = _squares(op, A)
    return result(op, (*batch, size, size), _element(op, A))


@rule("l: inv_ex cholesky_ex")
def with_info(op: Op, A: Tensor, **options: Value) -> Value:
    fields = "inverse info" if op.short_name == "inv_ex" else "L info"
    return named(fields, square_function(op, A), result(op, _squares(op, A)[0], INT32))


@rule("tml: det", "tm: logdet")
def determinant(op: Op, A: Tensor) -> Tensor:
    return result(op, _squares(op, A)[0], A.dtype)


@rule("tml: slogdet")
def slogdet(op: Op, A: Tensor) -> Value:
    return named("sign logabsdet", determinant(op, A), result(op, _squares(op, A)[0], real_of(A.dtype)))


@rule("l: matrix_rank cond")
def per_matrix(op: Op, A: Tensor, *more: Value, **options: Value) -> Tensor:
    if any(isinstance(value, Tensor) and value.shape for value in (*more, *options.values())):
        raise Unsure("the tolerances may add axes")
    return result(op, _matrices(op, A)[0], real_of(A.dtype) if op.short_name == "cond" else INT64)


@rule("l: pinv", "tm: pinverse", "numpy.linalg.pinv")
def pseudo_inverse(op: Op, A: Tensor, *more: Value, **options: Value) -> Tensor:
    batch, rows, columns = _matrices(op, A)
    return result(op, (*batch, columns, rows), _element(op, A))


@rule("l: eig eigh eigvals eigvalsh")
def eigen(op: Op, A: Tensor, UPLO: Value = NONE) -> Value:
    batch, size = _squares(op, A)
    hermitian = op.name.endswith("h")
    values = result(op, (*batch, size), real_of(A.dtype) if hermitian else complex_of(A.dtype))
    if "vals" in op.short_name:
        return values
    vectors = result(op, (*batch, size, size), A.dtype if hermitian else complex_of(A.dtype))
    return named("eigenvalues eigenvectors", values, vectors)


@rule("l: svdvals")
def singular_values(op: Op, A: Tensor, *, driver: Value = NONE) -> Tensor:
    batch, rows, columns = _matrices(op, A)
    return result(op, (*batch, minimum(rows, columns)), real_of(_element(op, A)))


@rule("l: svd", "numpy.linalg.svd")
def svd(op: Op, A: Tensor, full_matrices: bool = True, *, driver: Value = NONE) -> Value:
    batch, rows, columns = _matrices(op, A)
    left, right = (rows, columns) if full_matrices else (minimum(rows, columns),) * 2
    u, vh = (result(op, (*batch, *sizes), _element(op, A)) for sizes in ((rows, left), (right, columns)))
    return named("U S Vh", u, singular_values(op, A), vh)


@rule("tm: svd")
def legacy_svd(op: Op, input: Tensor, some: bool = True, compute_uv: bool = True) -> Value:
    batch, rows, columns = _matrices(op, input)
    left, right = (minimum(rows, columns),) * 2 if some and compute_uv else (rows, columns)
    u, v = (result(op, (*batch, *sizes), input.dtype) for sizes in ((rows, left), (columns, right)))
    return named("U S V", u, singular_values(op, input), v)


@rule("l: qr")
def qr(op: Op, A: Tensor, mode: str = "reduced") -> Value:
    batch, rows, columns = _matrices(op, A)
    inner = rows if mode == "complete" else minimum(rows, columns)
    q = result(op, (ZERO,) if mode == "r" else (*batch, rows, inner), A.dtype)
    return named("Q R", q, result(op, (*batch, inner, columns), A.dtype))


@rule("tm: qr")
def legacy_qr(op: Op, input: Tensor, some: bool = True) -> Value:
    return qr(op, input, "reduced" if some else "complete")


@rule("l: lu")
def lu(op: Op, A: Tensor, *, pivot: bool = True) -> Value:
    batch, rows, columns = _matrices(op, A)
    inner = minimum(rows, columns)
    shapes = (*batch, rows, rows) if pivot else (ZERO,), (*batch, rows, inner), (*batch, inner, columns)
    permutation, *factors = (result(op, shape, A.dtype) for shape in shapes)
    permutation.requires_grad = permutation.leaf = None
    return named("P L U", permutation, *factors)


@rule("l: lu_factor")
def lu_factor(op: Op, A: Tensor, *, pivot: Value = NONE) -> Value:
    batch, rows, columns = _matrices(op, A)
    return named(
        "LU pivots", result(op, A.shape, A.dtype), result(op, (*batch, minimum(rows, columns)), INT32)
    )


@rule("l: solve solve_triangular")
def solve(op: Op, A: Tensor, B: Tensor, *, left: bool = True, **options: Value) -> Tensor:
    batch, size = _squares(op, A)
    sides, matrices = known_dims(op, B), known_dims(op, A)
    if op.short_name == "solve" and len(sides) in (1, len(matrices) - 1):
        # One right-hand side for each matrix is a vector, if the sizes allow it to be read so.
        verdicts = {compare(a, b) for a, b in zip(sides, matrices, strict=False)}
        if len(sides) == 1 or verdicts == {EQUAL}:
            return result(op, (*batch, size), A.dtype)
        if DIFFERENT not in verdicts:
            raise Unsure("the right-hand side may be vectors or a matrix")
    others, rows, columns = _matrices(op, B)
    op.require_equal(size, rows if left else columns, "sizes", A, B)
    return result(op, (*broadcast_shapes(op, batch, others, A, B), rows, columns), A.dtype)


@rule("tm: cholesky_solve")
def cholesky_solve(op: Op, B: Tensor, L: Tensor, upper: Value = NONE) -> Tensor:
    return solve(op, L, B)


@rule("l: householder_product", "tm: orgqr")
def householder_product(op: Op, A: Tensor, tau: Tensor) -> Tensor:
    return result(op, A.shape, A.dtype)


@rule("l: vander", "t: vander")
def vander(op: Op, x: Tensor, N: Value = NONE, increasing: Value = NONE) -> Tensor:
    lead, (size,) = trailing(op, x, 1) if x.shape else ((), (ONE,))
    return result(op, (*lead, size, size if is_none(N) else as_size(N)), accumulated(x.dtype))


@rule("tm: cov corrcoef")
def covariance(op: Op, input: Tensor, **options: Value) -> Tensor:
    dims = known_dims(op, input)
    count = dims[0] if len(dims) == 2 else ONE
    if count.form != 1 and compare(count, 1) is not DIFFERENT:
        op.rank_is_guess = True
    dtype = None if "aweights" in options else floating(op, input.dtype)
    return result(op, () if count.form == 1 else (count, count), dtype)


@rule("l: lstsq")
def least_squares(op: Op, A: Tensor, B: Tensor, rcond: Value = NONE, *, driver: Value = NONE) -> Value:
    if len(known_dims(op, A)) != len(known_dims(op, B)):
        raise Unsure("the right-hand side may be vectors or a matrix")
    (batch, _, unknowns), (others, _, columns) = _matrices(op, A), _matrices(op, B)
    solution = result(op, (*broadcast_shapes(op, batch, others, A, B), unknowns, columns), A.dtype)
    extras = [Unknown("it depends on the driver")] * 3
    return Seq((solution, *extras), fields=("solution", "residuals", "rank", "singular_values"))


@rule("t: svd_lowrank pca_lowrank")
def low_rank(op: Op, A: Tensor, q: Value = NONE, *more: Value, **options: Value) -> Value:
    batch, rows, columns = _matrices(op, A)
    rank = minimum(Dim(6) if is_none(q) else as_size(q), minimum(rows, columns))
    return Seq(
        tuple(result(op, (*batch, *sizes), A.dtype) for sizes in ((rows, rank), (rank,), (columns, rank)))
    )
