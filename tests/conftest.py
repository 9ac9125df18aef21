import os
from pathlib import Path

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of measured recordings, which are not part of the repository."""
    folder = os.environ.get("SKRADAR_TEST_DATA")
    if not folder:
        pytest.skip("SKRADAR_TEST_DATA does not name a folder of measured recordings")
    return Path(folder).resolve()
