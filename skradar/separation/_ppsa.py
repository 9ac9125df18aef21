"""Parallel principal skewness analysis."""

from skradar._utils.validation import check_option, check_real
from skradar.separation._base import Separator
from skradar.separation._solvers import ALGORITHMS, Method


class PPSA(Separator):
    """Parallel principal skewness analysis: blind separation of skewed or sparse sources.

    The rows are whitened, and the outputs are the directions of locally greatest skewness: the
    eigenvectors of the coskewness tensor, which need not be orthogonal. It is deterministic.
    On complex rows it maximises ``E|y|^3`` instead, which is an extension of the paper [1]_.

    On echoes, a guard keeps the filters from making targets out of the background, so that a
    `CFARDetector` after it has the false alarm rate asked for. A plain mixture is left alone.

    Parameters
    ----------
    n_components : int, default=None
        The number of outputs. None gives one for each whitened dimension.
    tol : float or "auto", default="auto"
        The angle in radians between a direction and its fixed-point image at which it stops.
        "auto" is 1e-4, except for the anchored algorithm on a plain, real mixture. There it is
        at most a tenth of each direction's standard error, within 1e-4 to 0.005. Where that
        error is above 0.1 and the sources look independent, the anchor is kept, as the better
        estimate of the source. Give a number to seek every eigenvector.
    max_iter : int, default=1000
        The most steps that a direction takes.
    algorithm : {"anchored", "orthogonal", "paper"}, default="anchored"
        "anchored" finds one orthogonal anchor per source, then releases each to its eigenvector,
        keeping the anchor where there is none nearby. "orthogonal" stops at the anchors.
        "paper" is Algorithm 1 as printed, whose starts often fall into the same eigenvector.
    whitening_rank : int, default=None
        The most principal directions to keep. None keeps all that are above rounding error,
        because a weak target has little variance.
    adapt : {"auto", True, False}, default="auto"
        Whether `transform` separates each dwell anew, or applies the fitted filters, which miss
        any new target. "auto" adapts on stacks, on complex input and after a fit on a stack.
    ghost_rate : float or None, default=1e-7
        The rate per cell at which the background passes the guard against ghosts, and gets a
        filter wholly its own. The default serves every ``pfa`` down to 1e-6. None turns the guard
        off, and with it the levelling of cells.
    n_jobs : int, default=None
        Workers that share the dwells of a stack, or each step of one large fit. The result does
        not depend on it.
    verbose : bool, default=False
        Count finished batches of dwells on standard error.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_pulses)
        The filters: outputs are ``(X - mean_) @ components_.T``, of unit variance, with the
        significant ones first, from the strongest. After a fit on a stack, this and the next seven
        have a leading dwell axis.
    mixing_ : ndarray of shape (n_pulses, n_components)
        Each output's signature, by least squares.
    mean_ : ndarray of shape (n_pulses,)
        The mean of the levelled cells, or zero where some cells are blanked.
    whitening_ : ndarray of shape (rank, n_pulses)
        The matrix that whitens the levelled cells.
    contrast_ : ndarray of shape (n_components,)
        Each output's skewness, or ``E|y|^3 - 1.2 E|y|`` if complex (0.27 on Gaussian rows).
    exact_ : ndarray of bool, shape (n_components,)
        Which outputs are eigenvectors to within ``tol``.
    significant_ : ndarray of bool, shape (n_components,)
        Which outputs are sources, or point wholly at one cell.
    n_iter_ : int
        The most steps that any direction took.
    n_features_in_ : int
        The number of pulses.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only when X has column names.

    See Also
    --------
    PSA : One orthogonal direction after another.
    PKA : The same on kurtosis, for symmetric sources.
    CFARDetector : The detector to put after it.
    tensor_eigenpairs : The solvers alone, on a given tensor.

    References
    ----------
    .. [1] "A Parallel Principal Skewness Analysis and Its Application in Radar Target Detection",
       Remote Sensing 15(1), 288, 2023. https://doi.org/10.3390/rs15010288

    Examples
    --------
    >>> import numpy as np
    >>> from skradar import PPSA
    >>> rng = np.random.default_rng(0)
    >>> echoes = rng.normal(size=(200, 30)) + 1j * rng.normal(size=(200, 30))
    >>> echoes[80] += 3 * np.exp(0.7j * np.arange(30))
    >>> outputs = PPSA().fit_transform(echoes)
    >>> int(np.abs(outputs[:, 0]).argmax())
    80
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        tol: float | str = "auto",
        max_iter: int = 1000,
        algorithm: str = "anchored",
        whitening_rank: int | None = None,
        adapt: bool | str = "auto",
        ghost_rate: float | None = 1e-7,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.tol = tol
        self.max_iter = max_iter
        self.algorithm = algorithm
        self.whitening_rank = whitening_rank
        self.adapt = adapt
        self.ghost_rate = ghost_rate
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _method(self, max_iter: int) -> Method:
        check_option("algorithm", self.algorithm, ALGORITHMS)
        if isinstance(self.tol, str):
            check_option("tol", self.tol, ["auto"])
            return Method(self.algorithm, 1e-4, max_iter, is_tol_a_floor=True)
        return Method(self.algorithm, check_real("tol", self.tol, 0.0, 1.0), max_iter)
