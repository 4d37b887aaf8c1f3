"""Synthetic data for the demo: distorted characters, in the typefaces that matplotlib ships."""

import unicodedata
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fsl_jax.data.formats import Copy, Part

SIZE = 16
IMAGES_PER_CLASS = 100

# Twins appear once (c and C), and no test character is a turned training one (∞ and 8).
_CHARACTERS = {
    "train": "ACDEFHJKLMNPQSTUVXabefhijmrt23568#%&*+=@ΓΘΞΠΣΦαγδεζηθμπστωДЖЛЧШЯ",
    "val": "BRYg4?$ΔβλφБЙЮ£§",
    "test": "GOkyæ{ΨΩξЉЦЫЪ¥¶€©¤±÷",
}
_TYPEFACES = [
    f"DejaVu{family}{style}.ttf"
    for family, slant in (("Sans", "Oblique"), ("SansMono", "Oblique"), ("Serif", "Italic"))
    for style in ("", "-Bold", f"-Bold{slant}")
]
_CANVAS = 64

CLASSES = {
    split: [unicodedata.name(character).lower() for character in characters]
    for split, characters in _CHARACTERS.items()
}


def draw() -> Copy:
    """The same images each time, given the same typefaces and Pillow."""
    import matplotlib  # Slow to import.

    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    fonts = [ImageFont.truetype(folder / name, 56) for name in _TYPEFACES]
    rng = np.random.RandomState(0)
    parts = []
    for name in (name for names in CLASSES.values() for name in names):
        masks = [_mask(unicodedata.lookup(name), font) for font in fonts]
        picks = rng.randint(len(masks), size=IMAGES_PER_CLASS)
        images = [_paint(rng, _distort(rng, masks[pick])) for pick in picks]
        parts.append(Part(None, [name] * len(images), images))
    return Copy("drawn", parts)


def _mask(character: str, font: ImageFont.FreeTypeFont) -> Image.Image:
    """The character, white on black, in the middle of the canvas."""
    mask = Image.new("L", (_CANVAS, _CANVAS))
    left, top, right, bottom = font.getbbox(character)
    corner = (_CANVAS - left - right) / 2, (_CANVAS - top - bottom) / 2
    ImageDraw.Draw(mask).text(corner, character, fill=255, font=font)
    return mask


def _distort(rng: np.random.RandomState, mask: Image.Image) -> np.ndarray:
    """Stretches, shears, tilts and moves it. Returns each pixel's share of ink, [SIZE, SIZE, 1]."""
    matrix = np.eye(2) + rng.uniform(-0.18, 0.18, (2, 2))
    centre = np.full(2, _CANVAS / 2)
    offset = centre - matrix @ centre + rng.uniform(-6, 6, 2)
    affine = np.column_stack([matrix, offset]).ravel().tolist()
    warped = mask.transform(mask.size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)
    return np.asarray(warped.reduce(_CANVAS // SIZE))[..., None] / 255


def _paint(rng: np.random.RandomState, share: np.ndarray) -> np.ndarray:
    """Dark ink on light paper, each of a random colour, with noise."""
    ink, paper = rng.uniform(0, 110, 3), rng.uniform(145, 255, 3)
    pixels = share * ink + (1 - share) * paper + rng.normal(0, 8, (SIZE, SIZE, 3))
    return pixels.clip(0, 255).astype(np.uint8)
