import numpy as np
import pytest
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from skradar.datasets import load_echoes, sliding_windows
from skradar.model_selection import BlockedKFold


@pytest.mark.parametrize("seed", range(4))
def test_cells_share_contiguous_spans_and_no_pulse_crosses_a_split(seed):
    rng = np.random.default_rng(seed)
    length, step = rng.integers(20, 60), rng.integers(1, 20)
    pulses = np.tile(np.arange(2000), (3, 1))
    windows = sliding_windows(pulses, length, step=step, labels=[0, 1, 0])
    order = rng.permutation(len(windows.data))
    X, y, groups = windows.data[order], windows.target[order], windows.groups[order]
    folds = list(BlockedKFold(4, gap=length).split(X, y, groups))
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(len(X)))
    for train, test in folds:
        shares_a_pulse = np.isin(X, X[test]).any(axis=1)
        assert train.tolist() == np.flatnonzero(~shares_a_pulse).tolist()
        assert np.all(np.diff(np.unique(groups[test])) == step)
        assert y[test].mean() == y[train].mean() == pytest.approx(1 / 3)


def test_a_target_that_comes_late_is_in_every_fold():
    groups = np.arange(0, 4000, 10, dtype=np.uint16)
    y = groups >= 3000
    for train, test in BlockedKFold(gap=50).split(groups, y, groups):
        assert set(y[train]) == set(y[test]) == {False, True}
        assert np.abs(groups[train, None].astype(int) - groups[test]).min() == 50


def test_a_stack_is_split_by_dwell():
    folds = BlockedKFold(2, gap=16).split(np.zeros((4, 9, 16)), np.eye(4, 9), [0, 16, 32, 48])
    assert [test.tolist() for _, test in folds] == [[0, 1], [2, 3]]


def test_meaningless_labels_on_real_clutter_score_at_chance(data_dir):
    echoes = load_echoes(data_dir / "ipix_hi.zip").data
    windows = sliding_windows(echoes, 512, step=64)
    spectra = np.abs(np.fft.fft(windows.data * np.hanning(512))) ** 2
    X = np.log(spectra.reshape(len(spectra), 64, 8).mean(axis=2))
    rng, model = np.random.default_rng(0), KNeighborsClassifier(1)
    shuffled, blocked = [], []
    for _ in range(5):
        y = rng.integers(2, size=128)[windows.groups // 1024]
        shuffled.append(cross_val_score(model, X, y, cv=KFold(shuffle=True, random_state=0)))
        cv = BlockedKFold(gap=512)
        blocked.append(cross_val_score(model, X, y, groups=windows.groups, cv=cv))
    print(f"Accuracy: shuffled {np.mean(shuffled):.2f}, blocked {np.mean(blocked):.2f}")
    assert np.mean(shuffled) > 0.85
    # Five draws of 128 independent labels.
    assert abs(np.mean(blocked) - 0.5) < 3 * 0.5 / np.sqrt(5 * 128)


@pytest.mark.parametrize(
    ("groups", "gap", "message"),
    [
        (None, 1, "needs groups"),
        (list("abcdefghij"), 1, "first pulse"),
        (np.arange(9), 1, "shape"),
        (np.arange(10) // 4, 0, "3 distinct first pulses"),
        (np.arange(10), 100, "gap=100"),
        (np.arange(10), -1, "gap"),
    ],
)
def test_bad_input_is_refused(groups, gap, message):
    with pytest.raises(ValueError, match=message):
        list(BlockedKFold(gap=gap).split(np.zeros(10), groups=groups))
