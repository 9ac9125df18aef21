"""Spectrograms, clutter suppression and the classical radar filters."""

from skradar.processing._adaptive import ADPCA, SMI
from skradar.processing._clutter import SubspaceClutterFilter, find_clutter_boundary
from skradar.processing._compression import PulseCompressor
from skradar.processing._front_ends import ClutterWhitener
from skradar.processing._slow_time import DopplerFilterBank, NoncoherentIntegrator, PulseCanceller
from skradar.processing._spectrogram import Spectrogram

__all__ = [
    "ADPCA",
    "SMI",
    "ClutterWhitener",
    "DopplerFilterBank",
    "NoncoherentIntegrator",
    "PulseCanceller",
    "PulseCompressor",
    "Spectrogram",
    "SubspaceClutterFilter",
    "find_clutter_boundary",
]
