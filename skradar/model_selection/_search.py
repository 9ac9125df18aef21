"""A grid search over a pipeline that does each piece of work once."""

from contextlib import ExitStack
from numbers import Integral
from typing import Any, Self

from joblib import effective_n_jobs, parallel_config
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from skradar._utils.cache import WorkCache
from skradar._utils.parallel import detached, has_back_end, share_blas
from skradar.model_selection._search_pipeline import give_cache


class PipelineSearchCV(GridSearchCV):
    """`GridSearchCV` for a `Pipeline`, with the same results and no repeated work.

    scikit-learn runs the search, on a `CachedPipeline` of the same steps. So leading row-wise
    steps, such as `DenseSIFTCovariance`, run once for all folds and candidates and for the refit,
    as do matrix logarithms. On each fold, every later transformer is fitted once for each distinct
    setting of it and of the steps before it. The cache ends with the call to `fit`.

    Parameters
    ----------
    estimator : estimator
        A pipeline. Any other is searched as it is: pass ``share_work(estimator)`` if it holds one.
    param_grid : dict or list of dict
        The values to try for each parameter, such as ``{"knn__n_neighbors": [5, 15]}``.
    scoring : str, callable, list, tuple or dict, default=None
        One score or several, such as `make_pd_scorer`'s. None means the estimator's ``score``.
    n_jobs : int, default=None
        Fits that run at once. They are threads, which share the cache, unless joblib is given
        another back end.
    refit : bool, str or callable, default=True
        Fit the best candidate on all the data. With several scores, name the one that decides.
        A callable takes ``cv_results_`` and returns the best candidate's index.
    cv : int, splitter or iterable, default=None
        The folds. None means five. For overlapping windows, pass a `BlockedKFold`.
    verbose : int, default=0
        1 prints the number of fits, 2 each fit's time, and 3 its score too.
    pre_dispatch : int or str, default="2*n_jobs"
        Fits that are queued at once.
    error_score : "raise" or float, default=np.nan
        The score of a fit that fails.
    return_train_score : bool, default=False
        Score the training rows too.

    Attributes
    ----------
    cv_results_ : dict of ndarray
        A row for each candidate, as ``pandas.DataFrame`` takes. Shared work counts in the times
        of the first fit that needed it.
    best_estimator_ : estimator
        The whole pipeline with the best parameters, fitted on all the data.
    best_score_ : float
        Its mean score over the folds.
    best_params_ : dict
        Its parameters.
    best_index_ : int
        Its row in ``cv_results_``.
    scorer_ : callable or dict
        The scorer, or each by name.
    n_splits_ : int
        The number of folds.
    refit_time_ : float
        Seconds spent on the last fit.
    multimetric_ : bool
        Whether there were several scores.
    classes_ : ndarray of shape (n_classes,)
        The best estimator's labels.
    n_features_in_ : int
        The best estimator's number of columns.

    See Also
    --------
    share_work : The same saving for randomised, halving and nested searches.

    References
    ----------
    .. [1] scikit-learn's user guide, "Tuning the hyper-parameters of an estimator",
       https://scikit-learn.org/stable/modules/grid_search.html

    Examples
    --------
    >>> from sklearn.pipeline import Pipeline
    >>> from skradar import DenseSIFTCovariance, LogEuclideanKNN, PipelineSearchCV
    >>> from skradar.datasets import make_labelled_series
    >>> X, y = make_labelled_series(10, 10, 512, target="fixed", snr_db=5.0, random_state=0)
    >>> spd = Pipeline([("cov", DenseSIFTCovariance()), ("knn", LogEuclideanKNN())])
    >>> search = PipelineSearchCV(spd, {"knn__n_neighbors": [1, 3]}, cv=2).fit(X, y)
    >>> float(search.best_score_)
    1.0
    """

    estimator: Any

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate on every fold, and refit the best.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Series, matrices or a stack. Folds cut the first axis.
        y : array-like of shape (n_samples,) or (n_dwells, n_cells), default=None
            Labels.
        **params : dict
            ``groups`` for the splitter, and metadata for the steps and the scorer.

        Returns
        -------
        self : object
            The fitted search.
        """
        given, cache = self.estimator, WorkCache()
        if has_back_end():
            X, y, params = detached(X), detached(y), {k: detached(v) for k, v in params.items()}
        with ExitStack() as stack:
            stack.enter_context(parallel_config(prefer="threads"))
            if isinstance(self.n_jobs, Integral) and self.n_jobs:
                stack.enter_context(share_blas(effective_n_jobs(self.n_jobs)))
            if type(given) is not Pipeline:
                return super().fit(X, y, **params)
            stack.callback(cache.clear)
            stack.callback(setattr, self, "estimator", given)
            self.estimator = give_cache(clone(given), cache, deep=False)
            super().fit(X, y, **params)
        if self.refit:
            self.best_estimator_: Any = give_cache(self.best_estimator_, None, deep=False)
        return self
