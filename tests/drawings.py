"""Drawings of three shapes, and a stand-in for a model whose features are its input's pixels."""

import struct
import zlib

import numpy as np
from PIL import Image, ImageDraw

from fsl_jax.data.augment import Augment
from fsl_jax.models.backbones.resnet12 import ResNet12
from fsl_jax.models.heads import HeadSpec
from fsl_jax.models.model import Model, Preprocessing
from fsl_jax.models.network import Network
from fsl_jax.models.origin import default_origin

SHAPES = "bars", "cross", "ring"
SIDE = 16


def draw(shape, number=0):
    """[48, 48] uint8, white on black. Each number gives other pixels."""
    pen = ImageDraw.Draw(image := Image.new("L", (48, 48)))
    if shape == "ring":
        pen.ellipse((6, 6, 42, 42), outline=255, width=6)
    elif shape == "cross":
        pen.line((4, 4, 44, 44), 255, 6)
        pen.line((4, 44, 44, 4), 255, 6)
    else:
        for top in (8, 22, 36):
            pen.rectangle((4, top, 44, top + 4), 255)
    left, top = 3 * (number % 15), 45 - 3 * (number // 15)
    pen.rectangle((left, top, left + 2, top + 2), 255)
    return np.asarray(image)


def put(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def tiff(values, photometric=1, deflated=False):
    """A TIFF of [H, W] or [H, W, bands] values of any type and byte order, which Pillow cannot
    write."""
    height, width, bands = np.atleast_3d(values).shape
    order, mark = (">", b"MM\0*") if values.dtype.byteorder == ">" else ("<", b"II*\0")
    strip = zlib.compress(values.tobytes()) if deflated else values.tobytes()
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 259: 8 if deflated else 1}
    tags |= {262: photometric, 273: 8, 277: bands, 278: height, 279: len(strip)}
    tags |= {339: " uif".index(values.dtype.kind)}
    entries = b"".join(struct.pack(f"{order}HHLL", tag, 4, 1, value) for tag, value in tags.items())
    head = mark + struct.pack(f"{order}L", 8 + len(strip))
    return head + strip + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


class PixelModel(Model):
    def features(self, images):
        pixels = np.float32(images[:])
        return pixels.mean(axis=3).reshape(len(pixels), -1) / 255 + 0.01


def pixel_model(classes=("other",), **fields):
    network = Network(ResNet12(widths=(SIDE**2,) * 4), {"classifier": HeadSpec(len(classes))})
    origin = default_origin("elsewhere", Augment(padding=0, jitter=0.0, flip=True))
    origin["support"]["copies"] = 0
    preprocessing = Preprocessing(SIDE, (0,) * 3, (1,) * 3)
    return PixelModel(network, {}, preprocessing, classes, origin, **fields)
