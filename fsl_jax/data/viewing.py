"""Chooses, as an image viewer does, the greys of measured values and a drawing's background."""

import numpy as np
from PIL import Image

_OUTLIERS = 0.1  # The percentage of pixels, at each end, that a stretch may saturate.
_FAR = 4  # A value is far from others if the gap is this many times their range.
_MARKED_SHARE = 0.02  # If more pixels than this have the type's maximum, they are no marker.
_PALE = 192  # From this brightness on, a drawing is hard to see on white.


def stretch(values: np.ndarray) -> np.ndarray:
    """Scales [H, W] values of any type to the range of 8 bits, ignoring outliers and markers.

    Whole numbers that already use the 16-bit range keep its scale.
    """
    measured = _measured(values)
    if not measured.any():
        return np.zeros(values.shape, np.uint8)
    low, high = _limits(values, measured)
    if _uses_16_bits(values, high - low):
        return (values >> 8).astype(np.uint8)
    scaled = np.nan_to_num(values.astype(float), copy=False, nan=low).clip(low, high)
    scaled -= low
    scaled *= 255 / (high - low or 1)
    return scaled.round().astype(np.uint8)


def _measured(values: np.ndarray) -> np.ndarray:
    """Where the values are neither NaN nor a marker that lies far from all the others.

    Missing data is marked by one negative value, such as -9999. A scale bar has the type's maximum.
    """
    finite = np.isfinite(values)
    top = (np.finfo if values.dtype.kind == "f" else np.iinfo)(values.dtype).max
    markers = [top] if (values == top).mean() < _MARKED_SHARE else []
    if (lowest := values[finite].min(initial=0)) < 0:
        markers.append(lowest)
    for marker in markers:
        if (rest := values[finite & (values != marker)]).size:
            least, most = float(rest.min()), float(rest.max())
            if 0 < _FAR * (most - least) < max(float(marker) - most, least - float(marker)):
                finite &= values != marker
    return finite


def _limits(values: np.ndarray, measured: np.ndarray) -> tuple[float, float]:
    """The values for black and white. Hot and dead pixels are ignored, but small spots count."""
    kept = values[measured]
    low, high = map(float, np.percentile(kept, [_OUTLIERS, 100 - _OUTLIERS], method="nearest"))
    if low == high:  # The few pixels that differ are the picture.
        return float(kept.min()), float(kept.max())
    # A spot fills at least 2×2 pixels.
    x = np.where(measured, values, kept.dtype.type(low))
    blocks = x[:-1, :-1], x[:-1, 1:], x[1:, :-1], x[1:, 1:]
    darkest = float(np.maximum.reduce(blocks).min(initial=low))
    brightest = float(np.minimum.reduce(blocks).max(initial=high))
    far = _FAR * (high - low)
    return darkest if low - darkest > far else low, brightest if brightest - high > far else high


def _uses_16_bits(values: np.ndarray, span: float) -> bool:
    if values.dtype.kind == "f" or values.itemsize == 1 or values.min() < 0 or values.max() >> 16:
        return False
    # An 8-bit image that was saved in 16 bits has only multiples of 257.
    widened = np.ptp(values) > 2**11 and not (values % 257).any()
    return widened or not 0 < span <= 2**14


def background(image: Image.Image) -> str:
    """White for an RGBA image, unless much of its outline is so pale that it would vanish there."""
    alpha, bright = np.asarray(image.getchannel("A")), np.asarray(image.convert("L")) >= _PALE
    solid = alpha > alpha.max() / 2
    pale, dark = solid & bright, solid & ~bright
    outline = solid & _beside(~solid)
    pale_share = (outline & pale).sum() / max(outline.sum(), 1)
    # A pale rim around a dark shape does not count, because the shape shows well without it.
    stands_alone = (outline & pale).sum() > 1.5 * (dark & _beside(pale)).sum()
    # A page with rounded corners has a pale outline too, but what it shows is its dark print.
    shaped_by_alpha = (~solid).sum() > dark.sum()
    if pale_share < 1 / 4 or not stands_alone or not shaped_by_alpha:
        return "white"
    return "black" if pale_share > 3 / 4 else "grey"


def _beside(mask: np.ndarray) -> np.ndarray:
    """The pixels that are directly above, below, left or right of a pixel of the mask."""
    around = np.pad(mask, 1)
    return around[:-2, 1:-1] | around[2:, 1:-1] | around[1:-1, :-2] | around[1:-1, 2:]
