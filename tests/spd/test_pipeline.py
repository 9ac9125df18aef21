import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline

from skradar import DenseSIFTCovariance, LogEuclideanKNN, SPDGraphEmbeddingDR, Spectrogram
from skradar.datasets import make_labelled_series, sliding_windows
from skradar.metrics import make_pd_scorer


def small_pipeline():
    spectrogram = Spectrogram(shape=(64, 48))
    return make_pipeline(
        spectrogram, DenseSIFTCovariance(), SPDGraphEmbeddingDR(10), LogEuclideanKNN()
    )


def test_the_pipeline_finds_a_tone_of_any_strength_under_cross_validation():
    X, y = make_labelled_series(50, 50, 1024, target="fixed", snr_db=(-3, 30), random_state=0)
    results = cross_validate(small_pipeline(), X, y, scoring=make_pd_scorer(0.05), cv=2)
    assert results["test_score"].min() > 0.9


def test_pandas_output_pickling_and_the_input_left_alone():
    X, y = make_labelled_series(8, 8, 256, target="fixed", random_state=0)
    X.flags.writeable = False
    expected = small_pipeline().fit(X, y).decision_function(X)
    with config_context(transform_output="pandas"):
        restored = pickle.loads(pickle.dumps(small_pipeline().fit(X, y)))
        assert_array_equal(restored.decision_function(X), expected)
    configured = small_pipeline().set_output(transform="pandas")
    assert_array_equal(configured.fit(X, y).decision_function(X), expected)


def test_verbose_reports_every_stage_and_the_default_is_quiet(capsys):
    X, y = make_labelled_series(4, 4, 256, random_state=0)
    pipeline = small_pipeline()
    pipeline.fit(X, y).predict(X)
    assert capsys.readouterr() == ("", "")
    for step in pipeline[1:]:
        step.set_params(verbose=True)
    pipeline.fit(X, y).predict(X)
    report = capsys.readouterr().err
    assert all(stage in report for stage in ("Covariance: 1/1", "graph", "step 1", "votes"))


@pytest.mark.parametrize(("recording", "least_auc"), [(40, 0.98), (30, 0.85)])
def test_the_floating_target_is_found_in_a_later_span(data_dir, recording, least_auc):
    echoes = np.load(data_dir / f"ipix_{recording}_hh.npy")
    halves = np.split(echoes - echoes.mean(axis=1, keepdims=True), 2, axis=1)
    step = echoes.shape[1] // 128
    train, test = (sliding_windows(half, 1024, step=step, labels=[1, 0]) for half in halves)
    spd = make_pipeline(DenseSIFTCovariance(), SPDGraphEmbeddingDR(), LogEuclideanKNN(15))
    scores = spd.fit(train.data, train.target).decision_function(test.data)
    assert roc_auc_score(test.target, scores) >= least_auc
