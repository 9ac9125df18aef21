"""Splits, searches and curves for detection experiments."""

from skradar.model_selection._curve import detection_curve
from skradar.model_selection._curve_result import DetectionCurve
from skradar.model_selection._search import PipelineSearchCV
from skradar.model_selection._split import BlockedKFold

__all__ = ["BlockedKFold", "DetectionCurve", "PipelineSearchCV", "detection_curve"]
