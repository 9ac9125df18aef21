"""Principal skewness analysis and its relatives."""

from skradar._utils.validation import Seed, check_real
from skradar.separation._base import Separator
from skradar.separation._solvers import MOMENTUM, Method, draw_seed


class _Deflation(Separator):
    """The base of the methods that find one direction after another, from random starts."""

    def __init__(
        self,
        n_components: int | None = None,
        *,
        tol: float = 1e-4,
        max_iter: int = 1000,
        whitening_rank: int | None = None,
        adapt: bool | str = "auto",
        ghost_rate: float | None = 1e-7,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.tol = tol
        self.max_iter = max_iter
        self.whitening_rank = whitening_rank
        self.adapt = adapt
        self.ghost_rate = ghost_rate
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _method(self, max_iter: int) -> Method:
        tol = check_real("tol", self.tol, 0.0, 1.0)
        return Method("psa", tol, max_iter, seed=draw_seed(self.random_state))


class PSA(_Deflation):
    """Principal skewness analysis: orthogonal directions of greatest skewness, one at a time.

    Each direction follows ``u <- S(u, u) / norm`` in the orthogonal complement of those before
    it, so in general only the first one found is an eigenvector of the coskewness tensor S [1]_.

    Parameters
    ----------
    n_components : int, default=None
        The number of outputs. None gives one for each whitened dimension.
    tol : float, default=1e-4
        The angle in radians between a direction and its fixed-point image at which it stops.
    max_iter : int, default=1000
        The most steps that a direction takes.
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
    random_state : int, Generator or RandomState, default=None
        Seeds the starts.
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
    PPSA : All directions at once, without deflation's error.
    MPSA : With momentum, where this oscillates.
    NPSA : With a deflation that is not orthogonal.

    References
    ----------
    .. [1] "A Parallel Principal Skewness Analysis and Its Application in Radar Target Detection",
       Remote Sensing 15(1), 288, 2023. https://doi.org/10.3390/rs15010288

    Examples
    --------
    >>> import numpy as np
    >>> from skradar import PSA
    >>> sources = np.random.default_rng(0).exponential(size=(5000, 2))
    >>> PSA(random_state=0).fit(sources @ [[1, 2], [3, 1]]).contrast_.round()
    array([2., 2.])
    """


class NPSA(_Deflation):
    """Non-orthogonal principal skewness analysis.

    Like `PSA`, but each direction is removed by ``S <- S - value * u o u o u``, which leaves the
    later ones free to lean towards it [1]_ [2]_.

    Parameters
    ----------
    n_components : int, default=None
        The number of outputs. None gives one for each whitened dimension.
    tol : float, default=1e-4
        The angle in radians between a direction and its fixed-point image at which it stops.
    max_iter : int, default=1000
        The most steps that a direction takes.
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
    random_state : int, Generator or RandomState, default=None
        Seeds the starts.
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
    PPSA : All directions at once, without deflation's error.
    PSA : With an orthogonal deflation.

    References
    ----------
    .. [1] "A Parallel Principal Skewness Analysis and Its Application in Radar Target Detection",
       Remote Sensing 15(1), 288, 2023. https://doi.org/10.3390/rs15010288
    .. [2] X. Geng and L. Wang, "NPSA: Nonorthogonal Principal Skewness Analysis", IEEE
       Transactions on Image Processing 29, 6396-6408, 2020.

    Examples
    --------
    >>> import numpy as np
    >>> from skradar import NPSA
    >>> sources = np.random.default_rng(0).exponential(size=(5000, 2))
    >>> NPSA(random_state=0).fit(sources @ [[1, 2], [3, 1]]).contrast_.round()
    array([2., 2.])
    """

    def _method(self, max_iter: int) -> Method:
        return super()._method(max_iter)._replace(name="npsa")


class MPSA(_Deflation):
    """Principal skewness analysis with momentum, which converges where `PSA` oscillates.

    The step is ``v <- momentum * v + g / |g|`` and ``u <- v / |v|``, where ``g = S(u, u)``.
    Its fixed points are those of PSA, which [1]_ reviews with its relatives.

    Parameters
    ----------
    n_components : int, default=None
        The number of outputs. None gives one for each whitened dimension.
    tol : float, default=1e-4
        The angle in radians between a direction and its fixed-point image at which it stops.
    max_iter : int, default=1000
        The most steps that a direction takes.
    momentum : float, default=0.5
        From 0, which is PSA, to 0.99.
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
    random_state : int, Generator or RandomState, default=None
        Seeds the starts.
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
    PPSA : All directions at once, without deflation's error.
    PSA : Without momentum.

    References
    ----------
    .. [1] "A Parallel Principal Skewness Analysis and Its Application in Radar Target Detection",
       Remote Sensing 15(1), 288, 2023. https://doi.org/10.3390/rs15010288

    Examples
    --------
    >>> import numpy as np
    >>> from skradar import MPSA
    >>> sources = np.random.default_rng(0).exponential(size=(5000, 2))
    >>> MPSA(random_state=0).fit(sources @ [[1, 2], [3, 1]]).contrast_.round()
    array([2., 2.])
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        tol: float = 1e-4,
        max_iter: int = 1000,
        momentum: float = MOMENTUM,
        whitening_rank: int | None = None,
        adapt: bool | str = "auto",
        ghost_rate: float | None = 1e-7,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            n_components,
            tol=tol,
            max_iter=max_iter,
            whitening_rank=whitening_rank,
            adapt=adapt,
            ghost_rate=ghost_rate,
            random_state=random_state,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        self.momentum = momentum

    def _method(self, max_iter: int) -> Method:
        momentum = check_real("momentum", self.momentum, 0.0, 0.99)
        return super()._method(max_iter)._replace(momentum=momentum)


class PKA(_Deflation):
    """Principal kurtosis analysis, which separates symmetric sources of either sign of kurtosis.

    It is `PSA` on the fourth cumulant tensor K, with the step ``u <- K(u, u, u) / norm``. A
    direction that is slow to settle gets the momentum of `MPSA`. The product is taken from the
    rows, so K is never stored. ``contrast_`` is the excess kurtosis, and outputs are in order of
    its absolute value. [1]_ reviews it with its relatives.

    Parameters
    ----------
    n_components : int, default=None
        The number of outputs. None gives one for each whitened dimension.
    tol : float, default=1e-4
        The angle in radians between a direction and its fixed-point image at which it stops.
    max_iter : int, default=1000
        The most steps that a direction takes.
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
    random_state : int, Generator or RandomState, default=None
        Seeds the starts.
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
        Each output's excess kurtosis.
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
    PPSA : For skewed sources.
    PSA : The same steps on skewness.

    References
    ----------
    .. [1] "A Parallel Principal Skewness Analysis and Its Application in Radar Target Detection",
       Remote Sensing 15(1), 288, 2023. https://doi.org/10.3390/rs15010288

    Examples
    --------
    >>> import numpy as np
    >>> from skradar import PKA
    >>> rng = np.random.default_rng(0)
    >>> sources = np.c_[rng.laplace(size=20000), rng.uniform(size=20000)]
    >>> PKA(random_state=0).fit(sources @ [[1, 2], [3, 1]]).contrast_.round()
    array([ 3., -1.])
    """

    def _method(self, max_iter: int) -> Method:
        return super()._method(max_iter)._replace(order=4)
