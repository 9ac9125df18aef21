import os

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")
# The test workers already fill the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def _seeded_global_generator():
    """scikit-learn's checks, and estimators whose random_state is None, draw from it."""
    import numpy as np  # After the thread limit is set.

    np.random.seed(0)  # noqa: NPY002


@pytest.fixture(autouse=True, scope="session")
def _allocator_settled():
    """The array that settles it must not count in the first test that measures memory."""
    from skradar._utils.validation import keep_freed_memory

    keep_freed_memory()


@pytest.fixture(scope="session")
def data_dir(pytestconfig):
    """The folder of measured recordings, which are not part of the repository."""
    folder = os.environ.get("SKRADAR_TEST_DATA")
    if not folder:
        pytest.skip("SKRADAR_TEST_DATA does not name a folder of measured recordings")
    return (pytestconfig.invocation_params.dir / folder).resolve()
