"""Image files as people have them."""

import struct

import fabricate
import numpy as np
import pytest
from drawings import draw, tiff
from PIL import Image, ImageOps
from scipy.ndimage import map_coordinates

from fsl_jax import InputError
from fsl_jax.data import decoding
from fsl_jax.data.decoding import open_rgb
from fsl_jax.data.images import decode_each, random_resized_crop, squash_unsmoothed
from fsl_jax.models.model import Preprocessing

BLOCKS = np.random.default_rng(0).integers(0, 256, (2, 3, 3), np.uint8)
PIXELS = BLOCKS.repeat(32, 0).repeat(32, 1)
GREY = PIXELS[..., 0]


def read(image, path, **options):
    decoding._formats()  # HEIC can be written once it can be read.
    image.save(path, **options)
    return np.asarray(open_rgb(str(path)))


@pytest.mark.parametrize("suffix", ["png", "BMP", "tif", "webp", "gif", "JPG", "jpeg", "heic"])
def test_formats(suffix, tmp_path):
    middles = read(Image.fromarray(PIXELS), tmp_path / f"a.{suffix}")[16::32, 16::32]
    np.testing.assert_allclose(middles, BLOCKS.astype(int), atol=6)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp", "heic"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation(orientation, turns, suffix, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(np.rot90(PIXELS, turns))
    upright = read(stored, tmp_path / f"a.{suffix}", exif=exif.tobytes())
    np.testing.assert_allclose(upright[16::32, 16::32], BLOCKS.astype(int), atol=6)


@pytest.mark.parametrize("orientation", range(1, 10))
def test_every_orientation_beside_a_malformed_tag(orientation, tmp_path):
    def exif(*tags):
        entries = b"".join(struct.pack("<HHL4s", *tag) for tag in tags)
        return b"Exif\0\0II*\0" + struct.pack("<LH", 8, len(tags)) + entries + bytes(4)

    turned, text_for_a_number = (0x112, 3, 1, bytes([orientation])), (0x128, 2, 4, b"abc")
    ours = read(Image.fromarray(PIXELS), tmp_path / "a.jpg", exif=exif(turned, text_for_a_number))
    Image.fromarray(PIXELS).save(tmp_path / "b.jpg", exif=exif(turned))
    np.testing.assert_array_equal(ours, ImageOps.exif_transpose(Image.open(tmp_path / "b.jpg")))


@pytest.mark.parametrize(
    ("image", "suffix", "expected"),
    [
        (Image.fromarray(GREY), "png", GREY[..., None]),
        (Image.fromarray(GREY > 99), "png", 255 * (GREY[..., None] > 99)),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "png", GREY[..., None]),
        (Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2")), "tif", GREY[..., None]),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "pgm", GREY[..., None]),
        (Image.fromarray(PIXELS).quantize(6), "png", PIXELS),
        (Image.fromarray(PIXELS).convert("CMYK"), "tif", PIXELS),
        (Image.fromarray(PIXELS).convert("RGBA"), "png", PIXELS),
        # Black ink on nothing.
        (Image.fromarray(np.dstack([0 * PIXELS, GREY])), "png", 255 - GREY[..., None]),
        (Image.fromarray(np.dstack([0 * GREY, GREY])), "png", 255 - GREY[..., None]),
    ],
)
def test_modes(image, suffix, expected, tmp_path):
    pixels = read(image, tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(pixels, np.broadcast_to(expected, PIXELS.shape))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_text("<html>"), "a web page"),
        (lambda path: path.write_text("a note"), "not an image"),
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: Image.new("L", (9, 9)).save(path, "EPS"), "PostScript"),
        (lambda path: Image.new("L", (9, 9)).save(path, "PDF"), "PDF"),
        (lambda path: path.write_bytes(fabricate.encode(PIXELS, "JPEG")[:-200]), "cut short"),
        (lambda path: path.write_bytes(tiff(GREY)[:99]), "TIFF that is damaged"),
        (lambda path: path.write_bytes(tiff(GREY / 1)), "1 band of 64-bit floating-point"),
        (lambda path: path.write_bytes(tiff(np.uint16(PIXELS) * 16, 2)), "16-bit colour"),
        (lambda path: path.write_bytes(b"P5 16000 16000 255 "), "over 250,000,000 pixels"),
        (lambda path: path.write_bytes(b"P5 99000 99000 255 "), "over 250,000,000 pixels"),
    ],
)
def test_a_bad_image_is_named(write, message, tmp_path, recwarn):
    write(path := tmp_path / "mine.jpg")
    with pytest.raises(InputError, match=f"mine.jpg.*{message}"):
        list(decode_each(open_rgb, [str(path)]))
    assert not recwarn


def test_heic_without_the_extra_is_known_by_its_content(monkeypatch, tmp_path):
    read(Image.fromarray(PIXELS), tmp_path / "a.jpg", format="HEIF")
    monkeypatch.setattr(decoding, "_formats", lambda: ["JPEG"])
    with pytest.raises(InputError, match=r"a\.jpg: it is HEIC.*\[heic\]"):
        open_rgb(str(tmp_path / "a.jpg"))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_a_malformed_exif_block_is_ignored(suffix, tmp_path):
    image, options = Image.fromarray(PIXELS), {"dpi": (72, 72)}
    ours = read(image, tmp_path / f"a.{suffix}", exif=b"Exif\0\0not a TIFF header", **options)
    np.testing.assert_array_equal(ours, read(image, tmp_path / f"b.{suffix}", **options))


@pytest.mark.parametrize(
    ("dtype", "low", "step"),
    [
        ("u2", 0, 1),
        ("u2", 0, 16),
        ("u2", 40_000, 3),
        ("i1", -128, 1),
        ("i2", -1000, 9),
        ("i4", -(2**30), 2**23),
        ("u4", 0, 2**24),
        ("f4", -1, 1e-3),
    ],
)
def test_measured_values_are_stretched(dtype, low, step):
    levels = np.random.default_rng(0).permutation(256 * 16).reshape(64, 64) // 16
    ours = open_rgb("a", tiff((low + step * levels).astype(dtype)))
    np.testing.assert_array_equal(np.asarray(ours)[..., 0], levels)


def test_a_stretch_leaves_hot_pixels_and_gaps_aside_but_keeps_a_lone_spot():
    def shown(values, photometric=1):
        return np.asarray(open_rgb("a", tiff(values, photometric)))[..., 0]

    ring = draw("ring")
    hot, gaps = np.uint16(ring) + 100, np.float32(ring)
    hot[9, 24], gaps[0, :3] = 65535, (np.nan, -np.inf, np.nan)
    for values in hot, gaps:
        np.testing.assert_array_equal(shown(values), ring)
    np.testing.assert_array_equal(shown(np.uint16(ring), photometric=0), 255 - ring)
    spot = np.pad(np.uint16([[7]]), 40)
    np.testing.assert_array_equal(shown(spot), 255 * (spot > 0))
    np.testing.assert_array_equal(shown(np.uint16(np.dstack([ring] * 3)) * 257, 2), ring)


def test_markers_and_small_spots_do_not_blank_a_stretch():
    def shown(values):
        return np.asarray(open_rgb("a", tiff(values)))[..., 0]

    levels = np.random.default_rng(0).permutation(256 * 64).reshape(128, 128) // 64
    barred, missing, spotted = np.uint16(16 * levels), np.float32(levels), np.uint16(levels // 16)
    barred[0], missing[:20], spotted[:3, :3] = 65535, -9999, 255
    np.testing.assert_array_equal(shown(barred)[1:], levels[1:])
    np.testing.assert_array_equal(shown(missing)[20:], levels[20:])
    np.testing.assert_array_equal(shown(spotted), spotted)
    pale = np.uint16(190 + levels // 5)
    np.testing.assert_array_equal(shown(257 * pale), pale)


@pytest.mark.parametrize("dtype", [">i2", ">i4", ">f4", ">u2"])
def test_a_compressed_big_endian_tiff(dtype):
    levels = np.random.default_rng(0).permutation(256 * 16).reshape(64, 64) // 16
    ours = open_rgb("a", tiff((7 * levels).astype(dtype), deflated=True))
    np.testing.assert_array_equal(np.asarray(ours)[..., 0], levels)


def test_only_a_pale_outline_goes_on_black(tmp_path):
    def background(grey, alpha):
        return read(Image.fromarray(np.uint8(np.dstack([grey, alpha]))), tmp_path / "a.png")[
            0, 0, 0
        ]

    square, inner = np.pad(np.ones((20, 20)), 6), np.pad(np.ones((18, 18)), 7)
    centre = np.pad(np.ones((12, 12)), 10)
    assert background(230 * square, 255 * square) == 0
    assert background(255 * square, 90 * square) == 0
    assert background(255 - 255 * centre, 255 * square) == 0
    assert background(255 * inner, 255 * square) == 255
    page = np.full((32, 32), 255)
    page[0, 0] = 0
    assert background(255 - 255 * centre, page) == 255
    # A dark cut-out with a pale rim shows on white. A white line inside a black frame needs grey.
    assert background(255 - 200 * inner, 255 * square) == 255
    line = centre - np.pad(np.ones((8, 8)), 12)
    assert background(255 * line, 255 * (line + square - inner)) == 128


def test_a_saved_classifier_that_cropped_its_support_crops_its_queries():
    cropping = Preprocessing(64, (0,) * 3, (1,) * 3, shorter_side=64, interpolation="bicubic")
    np.testing.assert_array_equal(cropping.fit(Image.fromarray(PIXELS)), PIXELS[:, 16:80])


def test_decoding_keeps_the_order():
    assert list(decode_each(str, range(333))) == list(map(str, range(333)))


@pytest.mark.parametrize("shape", [(28, 28), (200, 131), (5, 300)])
def test_meta_datasets_resizing_samples_with_corners_aligned(shape):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    places = np.meshgrid(*(np.linspace(0, side - 1, 40) for side in shape), indexing="ij")
    planes = [map_coordinates(pixels[..., c].astype(float), places, order=1) for c in range(3)]
    ours = squash_unsmoothed(Image.fromarray(pixels), 40)
    np.testing.assert_allclose(ours, np.dstack(planes), atol=1.001)


def test_random_crops_have_the_stated_areas_and_proportions():
    image = Image.fromarray(np.uint8(np.dstack([*np.mgrid[:256, :256], 0 * np.eye(256)])))
    rng = np.random.default_rng(0)
    crops = np.stack(
        [random_resized_crop(image, 256, rng)[[0, -1]][:, [0, -1]] for _ in range(300)]
    )
    corners = crops[:, 0, 0, :2].astype(int)
    height, width = (crops[:, 1, 1, :2] - corners + 1).T
    area, ratio = height * width / 256**2, width / height
    assert 0.075 < area.min() < 0.1
    assert area.max() > 0.9
    np.testing.assert_allclose([ratio.min(), ratio.max()], [3 / 4, 4 / 3], atol=0.02)
    assert corners.min() == 0
    assert corners.max(axis=0).min() > 140
    assert random_resized_crop(Image.new("RGB", (900, 2)), 16, rng).shape == (16, 16, 3)
