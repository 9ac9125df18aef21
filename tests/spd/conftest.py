import numpy as np
import pytest


@pytest.fixture(scope="session")
def make_matrices():
    """Return a maker of covariance matrices whose first channels grow with the label."""

    def make(n, d, *, n_classes=2, is_complex=False, seed=0):
        rng = np.random.default_rng(seed)
        y = rng.permutation(n) % n_classes
        samples = rng.normal(size=(n, d, 3 * d))
        if is_complex:
            samples = samples + 1j * rng.normal(size=samples.shape)
        samples[:, :2] *= 1 + 0.5 * y[:, None, None]
        samples = (np.eye(d) + np.tri(d) / d) @ samples
        return samples @ samples.conj().mT / (3 * d), y

    return make
