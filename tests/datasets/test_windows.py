import numpy as np
import pytest

from skradar.datasets import sliding_windows, split_dwells

ECHOES = np.arange(3 * 23).reshape(3, 23) * (1 + 1j)


@pytest.mark.parametrize("step", [None, 1, 4, 9])
def test_each_window_is_the_slice_that_it_names(step):
    windows = sliding_windows(ECHOES, 5, step=step, labels=["a", "b", "c"])
    assert len(windows.data) == 3 * len(range(0, 19, step or 5))
    for row, label, start, cell in zip(
        windows.data, windows.target, windows.groups, windows.cells, strict=True
    ):
        np.testing.assert_array_equal(row, ECHOES[cell, start : start + 5])
        assert label == "abc"[cell]
    assert np.all(np.diff(windows.groups) >= 0)


def test_dwells_are_consecutive_spans_and_share_memory():
    stack = split_dwells(ECHOES, 10)
    np.testing.assert_array_equal(stack, [ECHOES[:, :10], ECHOES[:, 10:20]])
    assert np.shares_memory(stack, ECHOES)


def test_bad_cuts_are_refused():
    with pytest.raises(ValueError, match="transpose"):
        sliding_windows(ECHOES.T, 5)
    with pytest.raises(ValueError, match="one label for each of the 3 cells"):
        sliding_windows(ECHOES, 5, labels=[0, 1])
    with pytest.raises(ValueError, match="step"):
        split_dwells(ECHOES, 5, step=0)
