import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def mix():
    """Return a maker of (sources, mixing, X), from gamma sources of skewness 0.5 to 2."""

    def make(n_rows, n_sources, seed=0, is_complex=False):
        rng = np.random.default_rng(seed)
        sources = rng.gamma(4 / np.linspace(0.5, 2, n_sources) ** 2, size=(n_rows, n_sources))
        mixing = rng.normal(size=(n_sources, n_sources))
        if is_complex:  # Circular, with heavy tails.
            powers = rng.gamma(np.linspace(0.3, 1.5, n_sources), size=sources.shape)
            sources = np.sqrt(powers) * rng.normal(size=(n_rows, 2 * n_sources)).view(complex)
            mixing = mixing + 1j * rng.normal(size=mixing.shape)
        sources = (sources - sources.mean(axis=0)) / sources.std(axis=0)
        return sources, mixing, sources @ mixing.T + 3

    return make
