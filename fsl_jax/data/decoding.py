"""Image files as 8-bit RGB, the way that a viewer shows them. Pillow does the decoding."""

import functools
import importlib.util
import io
import os
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from fsl_jax.data.file_kinds import why_unreadable
from fsl_jax.errors import InputError

MAX_PIXELS = 250_000_000
_HALVED_PIXELS = 150_000_000  # A larger JPEG is decoded at half its size, to save memory.
_COMMON = ".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"
SUFFIXES = *_COMMON, ".heic", ".heif", ".avif", ".jfif", ".pgm", ".ppm"
# What EXIF's orientations 2 to 8 ask for.
_UNDO = "FLIP_LEFT_RIGHT ROTATE_180 FLIP_TOP_BOTTOM TRANSPOSE ROTATE_270 TRANSVERSE ROTATE_90"
_TURNS = {number: Image.Transpose[name] for number, name in enumerate(_UNDO.split(), start=2)}
_UNSIGNED, _SIGNED, _WHITE_IS_ZERO = 1, 2, 0  # Values of TIFF's tags.
_OUTLIERS = 0.1  # The percentage of pixels, at each end, that a stretch may saturate.
_PALE = 192  # From this brightness on, a drawing is hard to see on white.
_STACK = "fsl_jax.stack"  # The key in `Image.info` that marks the first of several pages.


def open_rgb(name: str, content: bytes | None = None) -> Image.Image:
    """The file at `name`, or else `content`: upright, in 8 bits, and with nothing transparent."""
    try:
        # Given a name, Pillow would map the file, and garble an uncompressed TIFF that is turned.
        with Path(name).open("rb") if content is None else io.BytesIO(content) as file:
            return _decode(name, file)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}. Replace it.") from error


def open_any(image: Any) -> Image.Image:
    """`open_rgb`, for a path, a Pillow image or a uint8 array."""
    if isinstance(image, str | os.PathLike):
        return open_rgb(os.fspath(image))
    if isinstance(image, Image.Image):
        # Pillow has not read this TIFF yet, and would map it by its name.
        unread = image.format == "TIFF" and getattr(image, "tile", None) and not image.tell()
        name = getattr(image, "filename", "")
        try:
            return open_rgb(name) if unread and name else _as_rgb(image)
        except InputError:
            raise
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {name or 'an image'} ({error}).") from error
    array = np.asarray(image)
    shaped = array.size and array.ndim > 1 and array.shape[2:] in ((), (3,), (4,))
    if array.dtype != np.uint8 or not shaped:
        raise InputError(
            "an image must be a path, a Pillow image, or a uint8 array [H, W] or [H, W, 3], "
            f"not {array.dtype} {list(array.shape)}."
        )
    return _as_rgb(Image.fromarray(array))


def is_stack(image: Image.Image) -> bool:
    """Whether `open_rgb` took it from a file that has further pages or frames."""
    return bool(image.info.get(_STACK))


def _decode(name: str, file: IO[bytes]) -> Image.Image:
    try:
        image = Image.open(file, formats=_formats())
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if image.width * image.height > _HALVED_PIXELS:
            image.draft(None, (image.width // 2, image.height // 2))
        # The further pictures in a phone's JPEG are previews and depth maps.
        stack = image.format != "MPO" and getattr(image, "is_animated", False)
        rgb = _as_rgb(image, name)
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} has over {MAX_PIXELS:,} pixels. Scale it down.") from error
    except Image.UnidentifiedImageError as error:
        raise InputError(f"cannot read {name}: {why_unreadable(file, _formats())}") from error
    except Exception as error:  # Each of Pillow's decoders fails in its own way.
        raise InputError(
            f"cannot read {name}: it is damaged or cut short ({' '.join(str(error).split())}). "
            "Copy it again, or open it in a viewer and save it anew."
        ) from error
    rgb.info[_STACK] = stack
    return rgb


@functools.cache
def _formats() -> list[str]:
    """Those of `SUFFIXES`, whatever a file is called. Some others would run outside programs."""
    if importlib.util.find_spec("pillow_heif"):
        importlib.import_module("pillow_heif").register_heif_opener()
    # Pillow refuses twice this many pixels, which by default is less than a phone's 200 million.
    if Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)
    known = Image.registered_extensions()
    return sorted({known[suffix] for suffix in SUFFIXES if suffix in known})


def _as_rgb(image: Image.Image, name: str = "an image") -> Image.Image:
    deep = any(";16" in str(tile[3]) for tile in getattr(image, "tile", ()))
    deep_colour = deep and image.mode in ("RGB", "RGBA") and image.format in ("PNG", "TIFF")
    image.load()
    turn = _TURNS.get(_orientation(image))
    if (values := _measured_values(image)) is not None:
        image = Image.fromarray(_stretch(values))
    elif deep_colour and np.asarray(image)[..., :3].max() < 64:
        raise InputError(
            f"cannot read {name}: it has 16-bit colour with values under 16,384, of which only "
            "the nearly black top 8 bits can be decoded. Save it in 8 bits, or as greyscale."
        )
    if turn is not None:
        image = image.transpose(turn)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, _background(image)), image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _orientation(image: Image.Image) -> int:
    # Not ImageOps.exif_transpose, which writes the metadata anew and fails on any odd tag.
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # A viewer shows an image with malformed metadata as it is stored.
        return 1


def _measured_values(image: Image.Image) -> np.ndarray | None:
    """The values of a high-depth, signed or floating-point greyscale image. Higher is brighter."""
    tags = getattr(image, "tag_v2", {})
    kind = tags.get(ExifTags.Base.SampleFormat, (_UNSIGNED,))[0]
    if image.mode == "L" and kind == _SIGNED:
        return np.asarray(image).view(np.int8)
    if not image.mode.startswith(("I", "F")):
        return None
    values = np.asarray(image)
    if tags and image.mode == "I" and kind == _UNSIGNED:
        values = values.view(np.uint32)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        return -values if image.mode == "F" else ~values
    return values


def _stretch(values: np.ndarray) -> np.ndarray:
    """8 bits from the darkest to the brightest value, with a few hot or dead pixels left aside.

    Whole numbers that span over a quarter of the 16-bit range already use it, and keep its scale.
    """
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    if not finite.size:
        return np.zeros(values.shape, np.uint8)
    least, most = float(finite.min()), float(finite.max())
    low, high = map(float, np.percentile(finite, [_OUTLIERS, 100 - _OUTLIERS], method="nearest"))
    if low == high:  # The few pixels that differ are the picture.
        low, high = least, most
    in_16_bits = values.dtype.kind != "f" and values.itemsize > 1 and least >= 0 and most < 2**16
    if in_16_bits and not 0 < high - low <= 2**14:
        return (values >> 8).astype(np.uint8)
    scaled = np.nan_to_num(values.astype(float), copy=False, nan=low).clip(low, high)
    scaled -= low
    scaled *= 255 / (high - low or 1)
    return scaled.round().astype(np.uint8)


def _background(image: Image.Image) -> str:
    """White for an RGBA image, unless its outline is so pale that it would vanish there."""
    alpha, pale = np.asarray(image.getchannel("A")), np.asarray(image.convert("L")) >= _PALE
    solid = alpha > 7 / 8 * alpha.max()
    around = np.pad(solid, 1, mode="edge")
    inner = around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:]
    outline = solid & ~inner
    # A page with rounded corners has a pale outline too, but what it shows is its dark print.
    shaped_by_alpha = (~solid).sum() > (solid & ~pale).sum()
    return "black" if shaped_by_alpha and 2 * (outline & pale).sum() > outline.sum() else "white"
