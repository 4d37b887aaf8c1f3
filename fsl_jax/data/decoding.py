"""Image files as 8-bit RGB, the way that a viewer shows them. Pillow does the decoding."""

import functools
import importlib.util
import io
import os
import re
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from fsl_jax.data.file_kinds import why_unreadable
from fsl_jax.data.viewing import background, stretch
from fsl_jax.errors import InputError

MAX_PIXELS = 250_000_000
_HALVED_PIXELS = 150_000_000  # A larger JPEG is decoded at half its size, to save memory.
_COMMON = ".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"
SUFFIXES = *_COMMON, ".heic", ".heif", ".avif", ".jfif", ".pgm", ".ppm"
# These make an image upright whose EXIF orientation is 2 to 8.
_UNDO = "FLIP_LEFT_RIGHT ROTATE_180 FLIP_TOP_BOTTOM TRANSPOSE ROTATE_270 TRANSVERSE ROTATE_90"
_TURNS = {number: Image.Transpose[name] for number, name in enumerate(_UNDO.split(), start=2)}
_UNSIGNED, _SIGNED, _WHITE_IS_ZERO, _PLANES = 1, 2, 0, 2  # Values of TIFF's tags.
# Pillow's names for big-endian greyscale, and for the same values in this machine's order.
_NATIVE = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}
_STACK = "fsl_jax.stack"  # The key in `Image.info` that marks the first of several pages.


def open_rgb(name: str, content: bytes | None = None, enough: int | None = None) -> Image.Image:
    """Decodes `content`, or else the file at `name`, to an upright and opaque 8-bit image.

    With `enough`, a JPEG is decoded at the smallest scale that leaves each side so many pixels.
    """
    try:
        # Given a name, Pillow would map the file, and garble a rotated uncompressed TIFF.
        with Path(name).open("rb") if content is None else io.BytesIO(content) as file:
            return _decode(name, file, enough)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}. Replace it.") from error


def open_any(image: Any, called: str = "an image", enough: int | None = None) -> Image.Image:
    """Like `open_rgb`, for a path, a Pillow image or a uint8 array. Errors call it `called`."""
    if isinstance(image, str | os.PathLike):
        return open_rgb(os.fspath(image), enough=enough)
    if isinstance(image, Image.Image):
        # A TIFF that is not loaded yet is opened again, because Pillow would map it by its name.
        unread = image.format == "TIFF" and getattr(image, "tile", None) and not image.tell()
        name = getattr(image, "filename", "")
        try:
            return open_rgb(name) if unread and name else _as_rgb(image, name or called)
        except InputError:
            raise
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {name or called} ({error}).") from error
    array = np.asarray(image)
    shaped = array.size and array.ndim > 1 and array.shape[2:] in ((), (3,), (4,))
    if array.dtype != np.uint8 or not shaped:
        raise InputError(
            f"{called} must be a path, a Pillow image, or a uint8 array [H, W] or [H, W, 3], "
            f"not {array.dtype} {list(array.shape)}."
        )
    return _as_rgb(Image.fromarray(array))


def is_stack(image: Image.Image) -> bool:
    """Whether `open_rgb` took it from a file that has further pages, frames or bands."""
    return bool(image.info.get(_STACK))


def _decode(name: str, file: IO[bytes], enough: int | None) -> Image.Image:
    try:
        image = Image.open(file, formats=_formats())
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if enough:
            image.draft(None, (enough, enough))
        if image.width * image.height > _HALVED_PIXELS:
            image.draft(None, (image.width // 2, image.height // 2))
        stack = _has_more_pages(image)
        rgb = _as_rgb(image, name)
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} has over {MAX_PIXELS:,} pixels. Scale it down.") from error
    except Image.UnidentifiedImageError as error:
        raise InputError(f"cannot read {name}: {why_unreadable(file, _formats())}") from error
    except Exception as error:  # Each of Pillow's decoders fails in its own way.
        raise InputError(
            f"cannot read {name}: it is damaged or cut short, or of a rare kind "
            f"({' '.join(str(error).split())}). "
            "Copy it again, or open it in a viewer and save it anew."
        ) from error
    rgb.info[_STACK] = stack
    return rgb


def _has_more_pages(image: Image.Image) -> bool:
    tags = getattr(image, "tag_v2", {})
    # ImageJ writes a large stack with a single directory.
    described = re.match(r"ImageJ=.*\nimages=", str(tags.get(ExifTags.Base.ImageDescription)))
    bands = tags.get(ExifTags.Base.SamplesPerPixel, 1) > len(image.getbands())
    # The further pictures in a phone's JPEG are previews and depth maps.
    pages = image.format != "MPO" and getattr(image, "is_animated", False)
    return bool(pages or bands or described)


@functools.cache
def _formats() -> list[str]:
    """The formats of `SUFFIXES`. No others are tried, because some would run external programs."""
    if importlib.util.find_spec("pillow_heif"):
        importlib.import_module("pillow_heif").register_heif_opener()
    # Pillow refuses twice its limit. By default that is less than a phone's 200 million pixels.
    if Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)
    registered = Image.registered_extensions()
    return sorted({registered[suffix] for suffix in SUFFIXES if suffix in registered})


def _as_rgb(image: Image.Image, name: str = "an image") -> Image.Image:
    deep_colour = _has_deep_colour(image, name)
    _fix_byte_order(image)
    image.load()
    turn = _TURNS.get(_orientation(image))
    if (values := _measured_values(image)) is not None:
        image = Image.fromarray(stretch(values))
    elif deep_colour and np.percentile(np.asarray(image)[..., :3], 99.9) < 64:
        raise InputError(
            f"cannot read {name}: it has 16-bit colour with values under 16,384, of which only "
            "the nearly black top 8 bits can be decoded. Save it in 8 bits, or as greyscale."
        )
    if turn is not None:
        image = image.transpose(turn)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, background(image)), image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _has_deep_colour(image: Image.Image, name: str) -> bool:
    """Whether an image that is not loaded yet has 16-bit colour, of which Pillow keeps 8 bits."""
    if image.mode not in ("RGB", "RGBA") or not (tiles := getattr(image, "tile", None)):
        return False
    tags = getattr(image, "tag_v2", {})
    if max(tags.get(ExifTags.Base.BitsPerSample, (8,))) == 8:
        return image.format == "PNG" and ";16" in str(tiles[0].args)
    if tags.get(ExifTags.Base.PlanarConfiguration) == _PLANES and tiles[0].codec_name == "raw":
        raise InputError(
            f"cannot read {name}: it has 16-bit colour in separate planes, which cannot be "
            "decoded. Save it in 8 bits, or as greyscale."
        )
    return True


def _fix_byte_order(image: Any) -> None:
    """Stops Pillow from swapping bytes that libtiff has already put in this machine's order."""
    for index, tile in enumerate(getattr(image, "tile", ())):
        if tile.codec_name == "libtiff" and tile.args[0] in _NATIVE:
            image.tile[index] = tile._replace(args=(_NATIVE[tile.args[0]], *tile.args[1:]))


def _orientation(image: Image.Image) -> int:
    # ImageOps.exif_transpose is not used, because it rewrites the metadata and fails on odd tags.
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
