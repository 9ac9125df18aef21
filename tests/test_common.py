"""Every public estimator, through scikit-learn's common checks."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone, is_classifier
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import check_estimator
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

import skradar

ESTIMATORS = [
    name
    for name in skradar.__all__
    if isinstance(getattr(skradar, name), type)
    and issubclass(getattr(skradar, name), BaseEstimator)
]
DETECTORS = [name for name in ESTIMATORS if name.endswith(("Detector", "Control"))]
MATRIX_STEPS = ["LogEuclideanFeatures", "LogEuclideanKNN", "SPDGraphEmbeddingDR"]
LONG_ROW_STEPS = ["ClutterWhitener", "DopplerProfileClassifier", "TrackDetector"]

# The checks bring a few dozen rows of a few columns.
SMALL = {
    "ADPCA": {"n_taps": 2},
    "CFARDetector": {"n_guard": 0, "n_reference": 2, "scale": "amplitude"},
    "ClutterWhitener": {"window_length": 8},
    "DenseSIFTCovariance": {"spectrogram": skradar.Spectrogram(window_length=1, shape=(20, 20))},
    "DopplerDetector": {"n_reference": None},
    "DopplerProfileClassifier": {"window_length": 16},
    "FalseAlarmControl": {"estimator": LogisticRegression()},
    "FusionDetector": {"cv": 2},
    "LogEuclideanKNN": {"n_neighbors": 3},
    "PerDwell": {"transformer": PCA(1)},
    "PipelineSearchCV": {
        "estimator": make_pipeline(StandardScaler(), LogisticRegression()),
        "param_grid": {"logisticregression__C": [0.1, 1.0]},
        "cv": 2,
        "error_score": "raise",
    },
    "PulseCanceller": {"n_taps": 2},
    "PulseCompressor": {"waveform": [1.0, -1.0]},
    "Spectrogram": {"window_length": 1, "shape": (4, 4)},
    "TrackDetector": {"window_length": 8},
}

# Checks that must fail: their names, the estimators, and the reason.
EXCEPTIONS = [
    (["check_complex_data"], ESTIMATORS, "I/Q is complex, and the check demands a refusal."),
    (
        ["check_methods_sample_order_invariance", "check_methods_subset_invariance"],
        ["ADPCA", "CFARDetector", "MahalanobisDetector", "PulseCompressor", "SMI"],
        "Rows are range cells, and a cell's result depends on its neighbours.",
    ),
    (
        ["check_methods_subset_invariance"],
        ["PerDwell", "SubspaceClutterFilter"],
        "They adapt to the whole dwell that they are given.",
    ),
    (
        ["check_classifiers_classes"],
        [*DETECTORS, "DopplerProfileClassifier"],
        "Text labels do not say which is the target, so they are refused without pos_label.",
    ),
]


class Lifted:
    """Turn the checks' short rows into what an estimator needs: SPD matrices, or long rows."""

    def __init__(self, estimator, to_matrices):
        self.estimator = estimator
        self.to_matrices = to_matrices

    def _lift(self, X, reset=False):
        if not reset:
            check_is_fitted(self)
        # NaN passes, for the estimator to refuse.
        X = validate_data(self, X, reset=reset, ensure_all_finite=False, dtype=np.float64)
        if not self.to_matrices:
            return X @ np.random.default_rng(0).normal(size=(X.shape[1], 32))
        diagonal = np.where(np.isfinite(X), np.exp(np.arcsinh(X)), X)
        return diagonal[:, None] * np.eye(X.shape[1])

    def fit(self, X, y=None):
        self.estimator_ = clone(self.estimator).fit(self._lift(X, reset=True), y)
        return self

    def __sklearn_tags__(self):
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.classifier_tags, tags.target_tags = inner.classifier_tags, inner.target_tags
        return tags


class LiftedTransformer(Lifted, TransformerMixin, BaseEstimator):
    def transform(self, X):
        lifted = self._lift(X)
        return self.estimator_.transform(lifted).reshape(len(lifted), -1).astype(np.float64)


class LiftedClassifier(Lifted, ClassifierMixin, BaseEstimator):
    @property
    def classes_(self):
        return self.estimator_.classes_

    def _call(self, method, X):
        lifted = self._lift(X)
        return getattr(self.estimator_, method)(lifted)

    def predict(self, X):
        return self._call("predict", X)

    def decision_function(self, X):
        return self._call("decision_function", X)

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X):
        return self._call("predict_proba", X)


def build(name):
    options = {"pfa": 0.3} if name in DETECTORS else {}
    return getattr(skradar, name)(**options, **SMALL.get(name, {}))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_common_checks(name):
    estimator = build(name)
    if name in MATRIX_STEPS + LONG_ROW_STEPS:
        adapter = LiftedClassifier if is_classifier(estimator) else LiftedTransformer
        estimator = adapter(estimator, to_matrices=name in MATRIX_STEPS)
    with warnings.catch_warnings(action="ignore"):
        results = check_estimator(estimator, on_fail=None, on_skip=None)
    failures = {r["check_name"]: repr(r["exception"]) for r in results if r["status"] == "failed"}
    expected = {check for checks, names, _ in EXCEPTIONS if name in names for check in checks}
    assert {check: why for check, why in failures.items() if check not in expected} == {}
    assert sum(result["status"] == "passed" for result in results) >= 35


@pytest.mark.parametrize("name", ESTIMATORS)
def test_parameters_are_stored_as_given_and_documented(name):
    estimator = build(name)
    assert repr(clone(estimator)) == repr(estimator)
    manual = "".join(base.__doc__ or "" for base in type(estimator).__mro__[:2])
    assert [key for key in estimator.get_params(deep=False) if key not in manual] == []


def test_importing_ppsa_loads_neither_pyriemann_nor_pyplot():
    code = "import sys; from skradar import PPSA, CFARDetector; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"pyriemann", "matplotlib.pyplot"} & set(loaded.stdout.split())
