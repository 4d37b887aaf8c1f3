import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageEnhance

from fsl_jax.data.augment import Augment, adjust_colour
from fsl_jax.methods.views.sets import VIEW_SETS
from fsl_jax.methods.views.transforms import zoom

KEY = jax.random.key(0)
NOTHING = Augment(padding=0, jitter=0.0, flip=False)


def noise(size, seed=0):
    return np.random.default_rng(seed).integers(1, 256, (size, size, 3), np.uint8)


def pillow_window(image, top, left, height, width):
    window = Image.fromarray(image).crop((left, top, left + width, top + height))
    return np.asarray(window.resize(image.shape[:2], Image.Resampling.BILINEAR))


def make_views(name, images, augment):
    views = jax.jit(lambda images: VIEW_SETS[name](KEY, images, augment))(images)
    return jax.tree.map(np.asarray, views)


def augment_many(augment, image, count):
    keys = jax.random.split(KEY, count)
    return np.asarray(jax.jit(jax.vmap(augment, (0, None)))(keys, image))


@pytest.mark.parametrize(
    ("size", "box"),
    [(32, (0, 0, 22, 32)), (32, (10, 3, 22, 22)), (84, (0, 28, 84, 56)), (84, (5, 9, 38, 56))],
)
def test_zoom_matches_pillow(size, box):
    image = noise(size)
    ours = zoom(jnp.asarray(image, jnp.float32), jnp.array(box[:2]), box[2:])
    assert np.abs(ours - pillow_window(image, *box)).max() <= 1.01  # Pillow rounds twice.


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_jitter_matches_pillow(order):
    enhancers = ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color
    image = noise(32)
    for factors in np.random.default_rng(order).uniform(0.6, 1.4, (5, 3)):
        theirs = Image.fromarray(image)
        for adjustment, factor in zip(order, factors, strict=True):
            theirs = enhancers[adjustment](theirs).enhance(factor)
        ours = adjust_colour(jnp.asarray(image, jnp.float32), order=order, factors=factors)
        # Pillow truncates to a byte after each adjustment, and later factors magnify that.
        difference = np.asarray(ours) - np.asarray(theirs)
        assert np.abs(difference).max() < 1.4**2 + 1.4 + 1
        assert np.abs(difference).mean() < 2


WHOLE, WIDE, TALL, ZOOMED = (32, 32), (22, 32), (32, 22), (22, 22)


@pytest.mark.parametrize(
    ("name", "windows", "turns"),
    [
        ("standard", [WHOLE], 1),
        ("m3", [WHOLE, WIDE, TALL], 1),
        ("m4", [WHOLE], 4),
        ("m8", [WHOLE, ZOOMED], 4),
        ("m12", [WHOLE, WIDE, TALL], 4),
        ("m16", [WHOLE, WIDE, TALL, ZOOMED], 4),
        ("m20", [WHOLE, WIDE, TALL, (15, 22), (22, 15)], 4),
        ("m24", [WHOLE, WIDE, TALL, ZOOMED, (15, 22), (22, 15)], 4),
    ],
)
def test_each_copy_is_pillows_window_turned_as_its_label_says(name, windows, turns):
    image = noise(32)
    (copies,), (labels,) = make_views(name, image[None], NOTHING)
    assert labels.tolist() == list(range(len(windows) * turns))
    for number, (height, width) in enumerate(windows):
        corners = itertools.product(range(33 - height), range(33 - width))
        candidates = np.stack([pillow_window(image, *c, height, width) for c in corners])
        best = candidates[np.abs(candidates - copies[number * turns]).max((1, 2, 3)).argmin()]
        for turn in range(turns):
            turned = np.asarray(Image.fromarray(best).rotate(90 * turn))  # Counter-clockwise.
            assert np.abs(copies[number * turns + turn] - turned).max() <= 1.01


def test_windows_reach_every_offset():
    rows = np.broadcast_to(np.arange(32, dtype=np.uint8)[:, None, None], (200, 32, 32, 3))
    copies, _ = make_views("m3", rows, NOTHING)
    assert set(copies[:, 1, 0, 0, 0].round().tolist()) == set(range(11))


def test_each_window_has_its_own_jitter_and_its_turns_share_it():
    grey = np.full((2, 32, 32, 3), 100, np.uint8)
    copies, _ = make_views("m16", grey, Augment(padding=0, jitter=0.4, flip=True))
    levels = copies[..., 16, 16, 0].reshape(8, 4)
    assert np.ptp(levels, axis=1).max() < 1e-2
    assert len(set(levels[:, 0].round(1))) == 8


def test_crops_are_every_shift_of_the_black_padded_image_and_half_are_mirrored():
    image = noise(8)
    padded = np.pad(image, ((2, 2), (2, 2), (0, 0)))
    mirrored = {
        padded[top : top + 8, left : left + 8][:, ::direction].tobytes(): direction == -1
        for top, left, direction in itertools.product(range(5), range(5), (1, -1))
    }
    crops = augment_many(Augment(padding=2, jitter=0.0, flip=True), image, 1000)
    seen = [crop.astype(np.uint8).tobytes() for crop in crops]
    assert set(seen) == set(mirrored)
    assert np.mean([mirrored[crop] for crop in seen]) == pytest.approx(0.5, abs=0.05)


def test_brightness_factors_fill_their_range():
    grey = np.full((4, 4, 3), 100, np.uint8)
    levels = augment_many(Augment(padding=0, jitter=0.4, flip=False), grey, 2000)[:, 0, 0, 0]
    np.testing.assert_allclose(np.quantile(levels, [0, 0.5, 1]), [60, 100, 140], atol=3)
