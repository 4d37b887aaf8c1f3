"""Synthetic data for the demo: distorted characters, in the typefaces that matplotlib ships."""

import unicodedata
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fsl_jax.data.benchmarks import BENCHMARKS
from fsl_jax.data.formats import SourceData

_GLYPHS = BENCHMARKS["glyphs"]
_TYPEFACES = [
    f"DejaVu{family}{style}.ttf"
    for family, slant in (("Sans", "Oblique"), ("SansMono", "Oblique"), ("Serif", "Italic"))
    for style in ("", "-Bold", f"-Bold{slant}")
]
_CANVAS = 64  # Characters are drawn on a square of this side, and then scaled down.


def draw() -> SourceData:
    """Draws the same images each time, as long as the typefaces and Pillow are the same."""
    import matplotlib  # Slow to import.

    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    fonts = [ImageFont.truetype(folder / name, 56) for name in _TYPEFACES]
    rng = np.random.RandomState(0)
    source = SourceData("drawn")
    for name, split in _GLYPHS.split_of_class.items():
        masks = [_mask(unicodedata.lookup(name), font) for font in fonts]
        picks = rng.randint(len(masks), size=_GLYPHS.largest_class[split])
        images = [_paint(rng, _distort(rng, masks[pick])) for pick in picks]
        source.add(split, [name] * len(images), images)
    return source


def _mask(character: str, font: ImageFont.FreeTypeFont) -> Image.Image:
    """The character, white on black, in the middle of the canvas."""
    mask = Image.new("L", (_CANVAS, _CANVAS))
    left, top, right, bottom = font.getbbox(character)
    corner = (_CANVAS - left - right) / 2, (_CANVAS - top - bottom) / 2
    ImageDraw.Draw(mask).text(corner, character, fill=255, font=font)
    return mask


def _distort(rng: np.random.RandomState, mask: Image.Image) -> np.ndarray:
    """Stretches, shears, tilts and moves a mask. Returns each pixel's share of ink, [H, W, 1]."""
    matrix = np.eye(2) + rng.uniform(-0.18, 0.18, (2, 2))
    centre = np.full(2, _CANVAS / 2)
    offset = centre - matrix @ centre + rng.uniform(-6, 6, 2)
    affine = np.column_stack([matrix, offset]).ravel().tolist()
    warped = mask.transform(mask.size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)
    return np.asarray(warped.reduce(_CANVAS // _GLYPHS.size))[..., None] / 255


def _paint(rng: np.random.RandomState, share: np.ndarray) -> np.ndarray:
    """Dark ink on light paper, each of a random colour, with noise."""
    ink, paper = rng.uniform(0, 110, 3), rng.uniform(145, 255, 3)
    pixels = share * ink + (1 - share) * paper + rng.normal(0, 8, (*share.shape[:2], 3))
    return pixels.clip(0, 255).astype(np.uint8)
