"""Dense SIFT descriptors of an image, and their covariance.

The geometry is OpenCV's at keypoint size 8/3 and angle 0: 4 x 4 bins that are 4 pixels wide, and
8 orientations. Filters are banded matrix products, and all work is in float32.
"""

from collections.abc import Iterator
from functools import lru_cache
from math import gcd, prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from skradar._utils.parallel import block_slices
from skradar._utils.validation import Array, check_data, check_integer, check_option

N_BINS = 4
N_ORIENTATIONS = 8
N_FEATURES = N_BINS * N_BINS * N_ORIENTATIONS
BIN_WIDTH = 4
MARGIN = 2 * BIN_WIDTH
BLUR_SIGMA = np.sqrt(1.6**2 - 0.5**2)
BLUR_RADIUS = 6
CLIP = 0.2
MAX_PIXELS = 2**24

# A descriptor below this norm, in an image of unit range, is the rounding noise of a flat area.
NOISE_NORM = 3e-5
# Added to the diagonal: a share of the trace, above float32's error, and a floor for flat images.
RELATIVE_RIDGE = 1e-6
ABSOLUTE_RIDGE = 1e-10

# Pixels that one product of a band advances by, and descriptors that are normalised at a time.
BAND_PIXELS = 24
STRIP_DESCRIPTORS = 9000
# Single-precision numbers in a cache line.
LINE_VALUES = 16

Band = list[tuple[slice, slice, Array]]


def _make_band(pixels: Array, weights: Array, advance: int = BAND_PIXELS) -> Band:
    """Cut the filter ``out[i] = weights[i] @ x[pixels[i]]`` into small dense matrices."""
    band = []
    for outputs in block_slices(len(pixels), advance * len(pixels) // (pixels.max() + 1)):
        taps = pixels[outputs]
        inputs = slice(taps.min(), taps.max() + 1)
        matrix = np.zeros((len(taps), inputs.stop - inputs.start), np.float32)
        np.add.at(matrix, (np.arange(len(taps))[:, None], taps - inputs.start), weights[outputs])
        band.append((outputs, inputs, matrix))
    return band


def _apply_band(band: Band, source: Array, out: Array) -> None:
    """Filter along the last axis but one."""
    for outputs, inputs, matrix in band:
        np.matmul(matrix, source[..., inputs, :], out=out[..., outputs, :])


class _Axis(NamedTuple):
    """The filters of one axis. Bin b of keypoint k is at ``k * key_stride + b * bin_stride``."""

    blur: Band
    pool: Band
    n_pooled: int
    key_stride: int
    bin_stride: int
    bin_weights: Array

    def split_bins(self, pooled: Array, axis: int) -> Array:
        """View ``axis`` as keypoints, and add a first axis of bins."""
        windows = sliding_window_view(pooled, (N_BINS - 1) * self.bin_stride + 1, axis=axis)
        keypoints = (slice(None),) * axis + (slice(None, None, self.key_stride),)
        return np.moveaxis(windows[keypoints][..., :: self.bin_stride], -1, 0)


@lru_cache(maxsize=16)
def _make_axis(size: int, step: int, window: str, pool_advance: int) -> _Axis:
    offsets = np.arange(-BLUR_RADIUS, BLUR_RADIUS + 1)
    gaussian = np.exp(-0.5 * (offsets / BLUR_SIGMA) ** 2)
    mirrored = size - 1 - np.abs(size - 1 - np.abs(np.arange(size)[:, None] + offsets))
    blur = _make_band(mirrored, np.broadcast_to(gaussian / gaussian.sum(), mirrored.shape))

    keypoints = np.arange(MARGIN, size - MARGIN + 1, step)
    bin_centres = BIN_WIDTH * np.arange(N_BINS) - 3 * BIN_WIDTH // 2
    offsets = np.arange(1 - BIN_WIDTH, BIN_WIDTH)
    triangle = 1 - np.abs(offsets) / BIN_WIDTH
    kernels = triangle * np.exp(-(((bin_centres[:, None] + offsets) / BIN_WIDTH) ** 2) / 8)
    if window == "exact":
        centres = (keypoints[:, None] + bin_centres).ravel()
        weights, bin_weights = np.tile(kernels, (len(keypoints), 1)), np.ones(N_BINS)
        strides = N_BINS, 1
    else:
        # With one mean Gaussian weight per bin, neighbouring keypoints share their pooled values.
        grid = gcd(step, BIN_WIDTH)
        centres = np.arange(MARGIN + bin_centres[0], keypoints[-1] + bin_centres[-1] + 1, grid)
        weights, bin_weights = triangle, kernels.sum(axis=1) / triangle.sum()
        strides = step // grid, BIN_WIDTH // grid
    pixels = centres[:, None] + offsets
    has_gradient = (pixels > 0) & (pixels < size - 1)
    pool = _make_band(pixels.clip(0, size - 1), weights * has_gradient, pool_advance)
    return _Axis(blur, pool, len(centres), *strides, bin_weights.astype(np.float32))


def _fit_arctangent() -> Array:
    """Return c with t * polyval(c, t**2) = arctan(t) in eighths of a turn, to 4e-5 on [-1, 1]."""
    t = np.cos(np.linspace(0, 1.5, 64))
    coefficients = np.polyfit(t**2, np.arctan(t) / t, 4, w=t)
    # Ending just short of one keeps every angle strictly inside the full turn.
    return (coefficients * (1 - 4e-6) / coefficients.sum()).astype(np.float32)


_ARCTANGENT = _fit_arctangent()


def _times_sign(values: Array, signed: Array, scratch: Array) -> None:
    """Flip float32 values where ``signed`` is negative. ``np.copysign`` is not vectorised."""
    bits = values.view(np.uint32)
    bits ^= np.bitwise_and(signed.view(np.uint32), 2**31, out=scratch.view(np.uint32))


def _opposite_angle(x: Array, y: Array, scratch: Array) -> Array:
    """Return the angle of (-x, -y) in eighths of a turn, in (0, 8), as a row of ``scratch``.

    ``np.arctan2`` is not vectorised on most processors, and these passes are.
    """
    ratio, square, angle = scratch
    np.abs(x, out=square)
    np.abs(y, out=angle)
    np.subtract(square, angle, out=ratio)
    square += angle
    square += np.float32(1e-30)
    ratio /= square
    np.square(ratio, out=square)
    np.multiply(square, _ARCTANGENT[0], out=angle)
    for coefficient in _ARCTANGENT[1:-1]:
        angle += coefficient
        angle *= square
    angle += _ARCTANGENT[-1]
    angle *= ratio
    angle += 1  # Now the angle from the y axis, within a quadrant.
    _times_sign(angle, x, square)
    np.subtract(2, angle, out=angle)
    _times_sign(angle, y, square)
    angle += 4
    return angle


def _whole_lines(n_values: int) -> int:
    return -(-n_values // LINE_VALUES) * LINE_VALUES


def _work_arrays(*shapes: tuple[int, ...], least: int) -> tuple[Array, list[Array]]:
    """Return ``least`` or more float32 numbers, and arrays that lie in them one after another.

    Each starts on a cache line, where vector loads are fastest.
    """
    starts = np.cumsum([0, *(_whole_lines(prod(shape)) for shape in shapes)])
    memory = np.empty(max(starts[-1], least) + LINE_VALUES, np.float32)
    memory = memory[-memory.ctypes.data // memory.itemsize % LINE_VALUES :]
    places = zip(starts, shapes, strict=False)
    return memory, [memory[start:][: prod(shape)].reshape(shape) for start, shape in places]


class SIFTExtractor:
    """The filters and work arrays for one image size. Each thread needs its own."""

    def __init__(self, shape: tuple[int, ...], step: int, window: str) -> None:
        height, width = shape
        if min(shape) < 2 * MARGIN or height * width > MAX_PIXELS:
            raise ValueError(
                f"Images must be at least {2 * MARGIN} pixels on each side and hold at most "
                f"{MAX_PIXELS} pixels, but are {height} x {width}: resize them."
            )
        # Rows are pooled for all maps at once, in products so long that a narrower band pays.
        self.rows = rows = _make_axis(height, step, window, BAND_PIXELS // 2)
        self.columns = columns = _make_axis(width, step, window, BAND_PIXELS)
        n_down, n_across = (len(range(MARGIN, size - MARGIN + 1, step)) for size in shape)
        self.strips = block_slices(n_down, STRIP_DESCRIPTORS // n_across)
        # The descriptors overwrite the arrays that led to them, so that all stays in the cache.
        self.strip, (self.planes, self.maps, self.row_pooled, self.pooled) = _work_arrays(
            (6, height, width),
            # The maps of one row lie side by side, so that one product pools them all.
            (height, N_ORIENTATIONS + 1, width),
            (rows.n_pooled, N_ORIENTATIONS * width),
            (rows.n_pooled, N_ORIENTATIONS, columns.n_pooled),
            least=N_FEATURES * _whole_lines(self.strips[0].stop * n_across),
        )
        # The first and last rows have no gradient. The rest is one flat run of pixels.
        self.pixels = (
            np.arange(1, height - 1)[:, None] * self.maps[0].size + np.arange(width)
        ).ravel()
        self.index = np.empty_like(self.pixels)
        self.column_bins = columns.split_bins(self.pooled.swapaxes(0, 1), 2)
        # Axes: column bin and orientation, pooled row, keypoint column.
        self.cells = np.empty((N_FEATURES // N_BINS, rows.n_pooled, n_across), np.float32)
        self.row_bins = rows.split_bins(self.cells, 1)
        self.energy = np.empty(self.cells.shape[1:], np.float32)
        self.row_energy = rows.split_bins(self.energy, 0)

    def _blur(self, image: Array) -> float:
        """Put the blurred image, scaled to unit range, in plane 0. Return its noise norm."""
        blurred, halfway = self.planes[:2]
        low, high = float(image.min()) / 2, float(image.max()) / 2
        half_range = high - low
        resolution = float(np.finfo(image.dtype).eps) if image.dtype.kind == "f" else 0.0
        rounding = resolution * max(-low, high)
        if half_range <= max(rounding, 1e-300):
            blurred.fill(0)
            return NOISE_NORM
        # Single precision subtracts as exactly as it stores, unless the scale would overflow it.
        is_single = image.dtype == np.float32 and half_range > 1e-30
        centred = np.subtract(image, low + high, dtype=np.float32 if is_single else np.float64)
        np.multiply(centred, 0.5 / half_range, out=blurred, casting="same_kind")
        _apply_band(self.rows.blur, blurred, halfway)
        _apply_band(self.columns.blur, halfway.T, blurred.T)
        return NOISE_NORM + 30 * rounding / half_range

    def _bin_orientations(self) -> None:
        """Split each gradient's magnitude between the maps of its two nearest orientations."""
        width, n_pixels = self.planes.shape[2], len(self.pixels)
        planes = self.planes.reshape(len(self.planes), -1)
        blurred, work = planes[0], planes[1:, :n_pixels]
        left = np.subtract(blurred[width - 1 : -width - 1], blurred[width + 1 : 1 - width], work[0])
        down = np.subtract(blurred[2 * width :], blurred[: -2 * width], work[1])
        angle = _opposite_angle(left, down, work[2:])
        magnitude = np.square(left, out=left)
        magnitude += np.square(down, out=down)
        np.sqrt(magnitude, out=magnitude)

        lower = np.floor(angle, out=down)
        angle -= lower
        upper_share = np.multiply(angle, magnitude, out=angle)
        magnitude -= upper_share
        lower *= width
        self.index[:] = lower
        self.index += self.pixels
        maps = self.maps.reshape(-1)
        maps.view(np.uint8).fill(0)
        maps[self.index] = magnitude
        maps[width:][self.index] = upper_share
        self.maps[:, 0] += self.maps[:, N_ORIENTATIONS]

    def _pool(self) -> None:
        """Sum the orientation maps over each bin, and lay the column bins side by side."""
        height, _, width = self.maps.shape
        maps = self.maps.reshape(height, -1)[:, : N_ORIENTATIONS * width]
        _apply_band(self.rows.pool, maps, self.row_pooled)
        _apply_band(
            self.columns.pool,
            self.row_pooled.reshape(-1, width).T,
            self.pooled.reshape(-1, self.pooled.shape[2]).T,
        )
        cells = self.cells.reshape(self.column_bins.shape)
        cells[:] = self.column_bins
        cells *= self.columns.bin_weights[:, None, None, None]

    def descriptor_strips(self, image: Array) -> Iterator[tuple[Array, int]]:
        """Yield descriptors in columns, (128, n), and their count. Zeros fill the other columns.

        Each strip overwrites the one before.
        """
        noise_norm = self._blur(image)
        self._bin_orientations()
        self._pool()
        # The weights of the row bins ride on the clip level and the scale, which saves a pass.
        weights = self.rows.bin_weights
        np.einsum("kyx,kyx->yx", self.cells, self.cells, out=self.energy)
        norms = np.sqrt(np.einsum("b,byx->yx", weights**2, self.row_energy))
        norms[norms < noise_norm] = 0
        levels = (CLIP / weights)[:, None, None, None] * norms
        for rows in self.strips:
            source = self.row_bins[:, :, rows]
            count = source[0, 0].size
            strip = self.strip[: N_FEATURES * _whole_lines(count)].reshape(*source.shape[:2], -1)
            strip[..., count:] = 0
            np.minimum(source, levels[:, :, rows], out=strip[..., :count].reshape(source.shape))
            clipped_norms = np.sqrt(weights**2 @ np.einsum("bkn,bkn->bn", strip, strip))
            strip *= weights[:, None, None] / (clipped_norms + np.float32(1e-20))
            yield strip.reshape(N_FEATURES, -1), count

    def covariance(self, image: Array, out: Array) -> None:
        """Write the descriptors' sample covariance, with a small ridge, to ``out``."""
        out.fill(0)
        means, counts = [], []
        for strip, count in self.descriptor_strips(image):
            # For so small a result, `dot` lets other threads run and `@` does not.
            mean = strip.dot(np.full(strip.shape[1], 1 / count, np.float32))
            # Centring first keeps the small eigenvalues out of float32's rounding error.
            strip -= mean[:, None]
            strip[:, count:] = 0
            out += strip @ strip.T
            means.append(mean)
            counts.append(count)
        weights = np.array(counts, dtype=np.float64)
        if len(means) > 1:
            spread = (means - weights @ means / weights.sum()) * np.sqrt(weights)[:, None]
            out += spread.T @ spread
        out *= 1 / max(weights.sum() - 1, 1)
        out.flat[:: N_FEATURES + 1] += RELATIVE_RIDGE * out.trace() + ABSOLUTE_RIDGE


def check_sift_parameters(step: int, window: str) -> None:
    """Refuse an impossible grid step or window."""
    check_integer("step", step)
    check_option("window", window, ("flat", "exact"))


def dense_sift(image: ArrayLike, *, step: int = 2, window: str = "flat") -> Array:
    """Return the SIFT descriptors of a grey image on a regular grid.

    Parameters
    ----------
    image : array-like of shape (height, width)
        A real image of any scale, at least 16 pixels on each side.
    step : int, default=2
        Pixels between keypoints. They run from 8 to the side less 8, both included.
    window : {"flat", "exact"}, default="flat"
        ``"exact"`` weights each pixel by SIFT's Gaussian, and matches OpenCV at keypoint size 8/3.
        ``"flat"`` gives each bin its mean weight, and is cheaper.

    Returns
    -------
    descriptors : float32 array of shape (n_keypoints, 128)
        Keypoints row by row; entries by row bin, column bin and orientation. Each has unit norm
        (OpenCV's have 512), or is zero where the image is flat.
    """
    check_sift_parameters(step, window)
    if np.ndim(image) != 2:
        raise ValueError(f"image must have shape (height, width), but has {np.shape(image)}.")
    grey = check_data(image, ["samples"], name="image", caller="dense_sift", allow_complex=False)
    extractor = SIFTExtractor(grey.shape, step, window)
    strips = extractor.descriptor_strips(grey)
    return np.concatenate([strip[:, :count].T.copy() for strip, count in strips])
