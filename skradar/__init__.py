from typing import Any

from skradar._lookup import lookup


def __getattr__(name: str) -> Any:
    return lookup(__name__, name)
