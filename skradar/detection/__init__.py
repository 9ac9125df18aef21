"""Detectors, all of which hold the false alarm rate that they are asked for."""

from skradar.detection._base import BaseDetector
from skradar.detection._cfar import CFARResult, cfar
from skradar.detection._cfar_detector import CFARDetector
from skradar.detection._control import FalseAlarmControl
from skradar.detection._fusion import FusionDetector
from skradar.detection._mahalanobis import MahalanobisDetector
from skradar.detection._profile import DopplerProfileClassifier
from skradar.detection._series import (
    ChirpDetector,
    DopplerDetector,
    EnergyDetector,
    RadonDetector,
    SobelDetector,
    TrackDetector,
)
from skradar.detection._threshold import ExtrapolationWarning

__all__ = [
    "BaseDetector",
    "CFARDetector",
    "CFARResult",
    "ChirpDetector",
    "DopplerDetector",
    "DopplerProfileClassifier",
    "EnergyDetector",
    "ExtrapolationWarning",
    "FalseAlarmControl",
    "FusionDetector",
    "MahalanobisDetector",
    "RadonDetector",
    "SobelDetector",
    "TrackDetector",
    "cfar",
]
