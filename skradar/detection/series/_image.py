"""Evidence of a line in spectrograms (n_samples, height, width), by image processing."""

from functools import partial

import numpy as np

from skradar._utils.arrays import POWER_FLOOR
from skradar._utils.channels import check_length, decorrelate
from skradar._utils.parallel import TASK_VALUES, rows_per_block
from skradar._utils.validation import Array, check_integer
from skradar.detection.series._base import SeriesDetector, Statistic
from skradar.processing import Spectrogram

# The clutter's own spectrum is taken to be the mean over this many rows of the image.
BACKGROUND_ROWS = 13
IMAGE_SIDE = 200


def _of_spectrograms(channels: Array, statistic: Statistic, window_length: int) -> Array:
    spectrogram = Spectrogram(
        window_length=window_length, shape=(IMAGE_SIDE,) * 2, scale="power", remove_offset=False
    )
    images = sum(map(spectrogram.transform, decorrelate(channels).swapaxes(0, 1)), POWER_FLOOR)
    return statistic(np.log(images) * np.float32(10 / np.log(10)))


class ImageDetector(SeriesDetector):
    """A statistic of each row's 200 x 200 dB spectrogram."""

    window_length: int | None

    def _on_images(self, n_pulses: int, statistic: Statistic, min_windows: int) -> Statistic:
        length = min(128, max(1, n_pulses // 4))
        if self.window_length is not None:
            length = check_integer("window_length", self.window_length)
            check_length(n_pulses, length, min_windows)
        return partial(_of_spectrograms, statistic=statistic, window_length=length)

    def _block_rows(self, n_pulses: int) -> int:
        # Many images make the Radon transform's matrix products worth their while.
        return min(24, rows_per_block(2 * n_pulses, TASK_VALUES))
