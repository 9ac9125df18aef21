"""How far the background is correlated along range, measured so that targets do not count."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, betaincinv, hyp2f1

from skradar._utils.arrays import energy_of, spread_evenly
from skradar._utils.sidelobes import away_from_targets, main_lobe_bend, may_have_sidelobes
from skradar._utils.validation import Array, as_numeric

# Cells whose amplitudes correlate less than this count as independent.
INDEPENDENT_BELOW = 0.2
MAX_LAG = 32
# Enough samples to measure a coefficient to 0.01.
SAMPLES_READ = 2**14

_COEFFICIENTS = np.linspace(0, 1, 65)
# What the phases of complex Gaussian samples show of each coefficient.
_OF_PHASES = np.pi / 4 * _COEFFICIENTS * hyp2f1(0.5, 0.5, 2, _COEFFICIENTS**2)
# One less the correlation of two powers.
_NOVELTIES = np.linspace(0, 1, 65) ** 2
_SHAPES = np.geomspace(1e6, 0.05, 120)


class Correlation(NamedTuple):
    """The correlation coefficients of amplitudes at lags 0, 1, ..., up to the last that counts.

    They are complex where phases were seen, and magnitudes otherwise.
    """

    coefficients: Array

    @property
    def step(self) -> int:
        """The least distance at which cells are as good as independent."""
        return int(np.argmax(np.abs(np.append(self.coefficients, 0)) < INDEPENDENT_BELOW))

    def every(self, step: int) -> "Correlation":
        """Return the correlation that is left among every ``step``-th cell."""
        return Correlation(self.coefficients[: self.step + step : step])

    @property
    def redundancy(self) -> float:
        """How many adjacent cells are worth one independent cell, in a mean power or covariance."""
        return float(2 * np.sum(np.abs(self.coefficients) ** 2) - 1)


INDEPENDENT = Correlation(np.ones(1))


def sample_of(X: Array, n_values: int = SAMPLES_READ) -> Array:
    """Return about ``n_values`` samples of echoes or a stack, as a stack of runs of cells."""
    stack = X.reshape(-1, *X.shape[-2:])
    n_dwells, n_cells, n_columns = stack.shape
    if stack.size <= n_values:
        return as_numeric(stack)
    length = min(n_cells, 512)
    n_runs = n_cells // length
    # Other dwells and cells bring more news than other pulses, which clutter makes alike.
    runs = spread_evenly(n_dwells * n_runs, n_values // (length * min(n_columns, 4)))
    columns = spread_evenly(n_columns, max(4, n_values // (length * len(runs))))
    cells = (runs % n_runs * length)[:, None] + np.arange(length)
    return as_numeric(stack[(runs // n_runs)[:, None, None], cells[..., None], columns])


def within_main_lobes(found: Correlation, power: Array) -> Correlation:
    """Return ``found``, unless the strong peaks of ``power`` (n_dwells, n_cells) belie it.

    Their sidelobes may cover all of the background. But a main lobe is as wide as the correlation.
    """
    if np.isnan(bend := main_lobe_bend(power)):
        return found
    # This bell fits the usual tapers. Without one, its step is a little over the sidelobes' period.
    shown = Correlation(np.exp(-bend / 6) ** np.arange(int(3.7 / bend**0.5) + 1) ** 2)
    return found if 0.65 * shown.step <= found.step <= 2 * shown.step else shown


def measure_correlation(X: Array) -> Correlation:
    """Measure the correlation along the rows of echoes or a stack of amplitudes, real or complex.

    Only phases (or signs) are used, so levels, spikes and blanked cells have no say. Nor have the
    sidelobes of strong targets.
    """
    sample = sample_of(X)
    power = energy_of(sample / np.float64(max(float(np.abs(sample).max()), 1e-300)))
    if not may_have_sidelobes(power):
        return _of_phases(sample)
    return within_main_lobes(_of_phases(away_from_targets(sample, power)), power)


def _of_phases(sample: Array) -> Correlation:
    """Leave out what chance could explain, and what all lags share, such as an offset."""
    n_lags = min(MAX_LAG, sample.shape[1] // 4)
    phases = np.sign(sample).astype(np.complex64 if sample.dtype.kind == "c" else np.float32)
    is_live = (sample != 0).astype(np.float32)
    found, redundancy, n_quiet = [1.0 + 0j], 1.0, 0
    for lag in range(1, n_lags + 1):
        # The columns of a cell may be alike, so the error comes from the scatter between cells.
        products = np.vecdot(phases[:, :-lag], phases[:, lag:]).ravel()
        n_pairs = max(float(np.vdot(is_live[:, :-lag], is_live[:, lag:])), 1.0)
        mean = complex(products.sum()) / n_pairs
        error = np.sqrt(redundancy * np.vdot(products, products).real) / n_pairs
        if abs(mean) <= (3.0 if len(found) == 1 or n_quiet else 2.0) * error or abs(mean) < 0.03:
            found.append(0j)
            n_quiet += 1
            # A sinc passes through zero before its first sidelobe.
            if n_quiet >= min(lag - n_quiet + 1, 3):
                break
            continue
        if phases.dtype.kind == "c":
            size = np.interp(abs(mean), _OF_PHASES, _COEFFICIENTS)
        else:
            size = np.sin(np.pi / 2 * abs(mean))
        found.append(size * mean / abs(mean))
        redundancy, n_quiet = redundancy + 2 * abs(mean) ** 2, 0
    coefficients = np.array(found)
    if n_lags and not n_quiet and (floor := np.abs(coefficients[n_lags // 2 :]).min()) > 0.1:
        excess = np.maximum(np.abs(coefficients) - floor, 0) / max(1 - floor, 1e-3)
        coefficients = np.sign(coefficients) * np.where(excess > 0.1, excess, 0)
        coefficients[0] = 1
    # No taper has higher sidelobes than a sinc. What exceeds them is the echo of one strong target.
    step = Correlation(coefficients).step
    limits = 0.35 * step / np.arange(step, len(coefficients))
    coefficients[step:] = np.sign(coefficients[step:]) * np.minimum(
        np.abs(coefficients[step:]), limits
    )
    return Correlation(np.trim_zeros(coefficients, "b"))


def _contrast(power: Array, lag: int) -> tuple[float, int]:
    """Return the mean of ``|a - b| / (a + b)`` over live pairs ``lag`` apart, and their number."""
    first, second = power[:, :-lag], power[:, lag:]
    if not power.min() > 0:
        is_live = (first > 0) & (second > 0)
        first, second = first[is_live], second[is_live]
    return float((np.abs(first - second) / (first + second)).sum() / max(first.size, 1)), first.size


@lru_cache(maxsize=64)
def _contrast_law(looks: float) -> tuple[Array, float]:
    """Return the mean contrast at each `_NOVELTIES`, and its scatter between independent cells."""
    # Correlation r scales (a - b)**2 / (a b) by exactly 1 - r (Pitman and Morgan, 1939).
    squares = betaincinv(0.5, looks, (np.arange(200) + 0.5) / 200)
    scaled = _NOVELTIES[:, None] * squares
    return np.sqrt(scaled / (1 - squares + scaled)).mean(axis=1), float(np.sqrt(squares).std())


def measure_power_correlation(power: Array, looks: float) -> Correlation:
    """Measure the correlation along the rows of a small stack of powers of gamma shape ``looks``.

    Each cell is compared with its neighbour alone, so levels and targets have little say. The
    coefficients are a bell curve through the lag that was measured best.
    """
    law, scatter = _contrast_law(looks)
    contrast, n_pairs = _contrast(power, 1)
    if n_pairs < 16 or contrast > law[-1] - 4 * scatter / np.sqrt(n_pairs):
        return INDEPENDENT

    @cache
    def novelty(lag: int) -> float:
        return float(np.interp(_contrast(power, lag)[0], law, _NOVELTIES))

    # Far cells must differ as much as the looks say, or else set the standard themselves.
    farthest = min(MAX_LAG, power.shape[1] // 4)
    standard = novelty(farthest)
    standard = 1.0 if standard > 1 - 12 / np.sqrt(n_pairs) and standard > 0.5 else standard
    if standard < 0.02 or novelty(1) > standard * (1 - min(6 / np.sqrt(n_pairs), 0.3) - 0.02):
        return INDEPENDENT
    lag = 1
    while 3 * lag < farthest and novelty(lag + 1) < 0.7 * standard:
        lag += 1
    if 3 * lag >= farthest > 8 or novelty(lag) == 0:
        return INDEPENDENT  # A smooth curve, rather than noise.
    coefficients = (1 - novelty(lag) / standard) ** (0.5 * (np.arange(4 * lag) / lag) ** 2)
    # The bell is a little wider than the main lobe of any taper.
    return Correlation(np.where(coefficients < 0.3, 0.8 * coefficients, coefficients))


def measure_looks(power: Array, lag: int) -> tuple[float, float]:
    """Return the gamma shape of a small stack of powers, and its relative standard error.

    Either cell's share of a pair is Beta(looks, looks), whatever their level. Pairs that differ
    too much for that, as at a target or an edge, are left out.
    """
    first, second = power[:, :-lag], power[:, lag:]
    with np.errstate(all="ignore"):
        logs = np.log(first / second)
    if not (is_live := np.isfinite(logs)).any():
        return 1.0, np.inf
    squares = np.tanh((logs[is_live] - np.median(logs[is_live])) / 2) ** 2
    limit = min(max(12 * float(np.median(squares)), 1e-7), 0.97)
    means = betainc(1.5, _SHAPES, limit) / betainc(0.5, _SHAPES, limit) / (2 * _SHAPES + 1)
    looks = np.exp(np.interp(np.mean(squares[squares <= limit]), means, np.log(_SHAPES)))
    return float(looks), float(2.2 / np.sqrt(len(squares)))
