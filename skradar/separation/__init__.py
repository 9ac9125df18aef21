"""Blind separation of a dwell's columns, by skewness and its relatives."""

from skradar.separation._adapters import IQToReal, PerDwell
from skradar.separation._eigenpairs import tensor_eigenpairs
from skradar.separation._estimators import MPSA, NPSA, PKA, PPSA, PSA
from skradar.separation._tensor import coskewness

__all__ = [
    "MPSA",
    "NPSA",
    "PKA",
    "PPSA",
    "PSA",
    "IQToReal",
    "PerDwell",
    "coskewness",
    "tensor_eigenpairs",
]
