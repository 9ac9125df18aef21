"""Displays, in the style of scikit-learn's."""

from skradar.plotting._detection_curve import DetectionCurveDisplay
from skradar.plotting._embedding import EmbeddingDisplay
from skradar.plotting._maps import RangeDopplerDisplay, RangeTimeDisplay, SpectrogramDisplay
from skradar.plotting._profiles import ComponentsDisplay, RangeProfileDisplay
from skradar.plotting._roc import LogRocDisplay

__all__ = [
    "ComponentsDisplay",
    "DetectionCurveDisplay",
    "EmbeddingDisplay",
    "LogRocDisplay",
    "RangeDopplerDisplay",
    "RangeProfileDisplay",
    "RangeTimeDisplay",
    "SpectrogramDisplay",
]
