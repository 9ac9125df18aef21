"""The offsets that `CFARDetector` takes off its input."""

from skradar._utils.offset import find_offsets, without_offsets

__all__ = ["find_offsets", "without_offsets"]
