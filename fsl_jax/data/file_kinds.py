"""Tells the user what kind of file Pillow could not open, and what to do about it."""

import re
from collections.abc import Collection
from typing import IO

from PIL import ExifTags, TiffImagePlugin

_EXPORT = "Export it as PNG or JPEG."
# The first pattern that matches the start of a file names it.
_KINDS = {
    rb"\Z": "empty. Copy it again.",
    rb"\xff\xd8|\x89PNG|GIF8|RIFF....WEBP": "an image with a damaged header. Copy it again.",
    rb"....ftypcrx |FUJIFILM|IIRO|IIU\0": f"a camera's raw file. {_EXPORT}",
    rb"....ftyp|RIFF....AVI |\x1aE\xdf\xa3": "a video. Export a frame as PNG or JPEG.",
    rb"\xff\x0a|....JXL ": f"JPEG XL. {_EXPORT}",
    rb"\xff\x4f\xff\x51|....jP  ": f"JPEG 2000. {_EXPORT}",
    rb".{128}DICM": f"DICOM. {_EXPORT}",
    rb"8BPS": f"a Photoshop document. {_EXPORT}",
    rb"%PDF": f"a PDF document. {_EXPORT}",
    rb"%!PS": f"PostScript. {_EXPORT}",
    rb"(?i).*<(!doctype )?html": "a web page. Download the image again.",
    rb".*<svg": f"an SVG drawing. {_EXPORT}",
    rb"PK\x03\x04|\x1f\x8b": "an archive. Unpack it.",
    rb"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`.",
}
_SAMPLE_FORMATS = {1: "unsigned", 2: "signed", 3: "floating-point"}


def why_unreadable(file: IO[bytes], formats: Collection[str]) -> str:
    """One or two sentences about a file that is in none of the `formats` that can be read."""
    file.seek(0)
    start = file.read(1024)
    if start[4:8] == b"ftyp" and (brand := re.search(rb"avi[fs]|he[iv][cxms]", start[8:40])):
        if brand[0].startswith(b"avi"):
            return f"it is AVIF that is damaged, or that needs a newer Pillow. {_EXPORT}"
        if "HEIF" in formats:
            return "it is HEIC with a damaged header. Copy it again."
        return "it is HEIC, which needs an extra: pip install '.[heic]'."
    if start.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return _describe_tiff(file, start)
    kinds = (kind for pattern, kind in _KINDS.items() if re.match(pattern, start, re.DOTALL))
    return f"it is {next(kinds, 'not an image of a known kind. Replace it.')}"


def _describe_tiff(file: IO[bytes], start: bytes) -> str:
    try:
        tags = TiffImagePlugin.ImageFileDirectory_v2(start[: 16 if b"+" in start[:4] else 8])
        file.seek(tags.next)
        tags.load(file)
        bands, bits = tags.get(ExifTags.Base.SamplesPerPixel, 1), tags[ExifTags.Base.BitsPerSample]
        kind = _SAMPLE_FORMATS.get(tags.get(ExifTags.Base.SampleFormat, (1,))[0], "complex")
    except Exception:  # A damaged directory fails in many ways.
        return "it is a TIFF that is damaged or of a rare kind. Copy it again, or export it as PNG."
    return (
        f"it is a TIFF with {bands} band{'s' * (bands != 1)} of {bits[0]}-bit {kind} values, in a "
        "form that cannot be decoded. Save one band as greyscale of up to 32 bits, or three as "
        "8-bit RGB."
    )
