"""Each task's label is read back from its picture, by code that shares nothing with the task's."""

import itertools

import jax
import numpy as np
import pytest
from helpers import context_of
from scipy.special import log_softmax

from fsl_jax.data.augment import Augment
from fsl_jax.data.loader import Batch
from fsl_jax.methods.terms import ClassTerm, EquivarianceTerm
from fsl_jax.methods.views.pretext import permutations
from fsl_jax.methods.views.sets import VIEW_SETS


def cell(patch, size, cells):
    """The number, row by row, of the grid cell that a patch of the map comes from."""
    row, column = np.median(patch[..., :2], axis=(0, 1)) // (size // cells)
    return int(row * cells + column)


def read_rotation(view, size):
    corners = view[0, 0], view[-1, 0], view[-1, -1], view[0, -1]
    return np.argmin([corner[:2].sum() for corner in corners])  # Where the top left went.


def read_location(view, size):
    assert np.ptp(view[..., 0]) == pytest.approx(size / 2 - 1)
    return cell(view, size, 2)


def read_context(view, size):
    left, right = (cell(half, size, 3) for half in np.split(view, 2, axis=1))
    assert left == 4
    return [0, 1, 2, 3, 5, 6, 7, 8].index(right)


def read_jigsaw(view, size):
    tiles = [tile for band in np.array_split(view, 3) for tile in np.array_split(band, 3, axis=1)]
    return permutations().tolist().index([cell(tile, size, 3) for tile in tiles])


@pytest.mark.parametrize("size", [32, 84])
@pytest.mark.parametrize(
    ("task", "count", "read"),
    [
        ("rotation", 4, read_rotation),
        ("location", 4, read_location),
        ("context", 8, read_context),
        ("jigsaw", 35, read_jigsaw),
    ],
)
def test_the_label_is_in_the_pixels(task, count, read, size):
    # A map: red is the row and green the column. Blue is lost only where padding shows.
    image = np.dstack([*np.mgrid[:size, :size], np.full((size, size), 9)]).astype(np.uint8)
    views = jax.jit(lambda x: VIEW_SETS[task](jax.random.key(0), x, Augment(2, 0.0, False)))
    pixels, labels = map(np.asarray, views(np.tile(image, (8 * count, 1, 1, 1))))
    assert set(labels[:, 1]) == set(range(count)) == set(range(VIEW_SETS[task].labels))
    assert [read(view, size) for view in pixels[:, 1]] == labels[:, 1].tolist()
    np.testing.assert_allclose(pixels[:, 1, ..., 2], 9, atol=1e-3)
    assert np.abs(pixels[:, 0, 2:-2, 2:-2] - image[2:-2, 2:-2]).max() == 2  # Only shifted.


def test_jigsaw_permutations_are_far_apart():
    orders = permutations()
    assert (np.sort(orders) == np.arange(9)).all()
    assert min((a != b).sum() for a, b in itertools.combinations(orders, 2)) >= 7


def test_the_class_loss_reads_the_standard_view_and_the_task_its_own():
    logits = np.random.default_rng(0).standard_normal((2, 3, 2, 4))
    outputs = {"classifier": logits[0], "equivariance_head": logits[1]}
    classes, answers = np.array([3, 0, 1]), np.array([[0, 2], [0, 2], [0, 1]])
    batch = Batch(None, classes, None, None)
    context = context_of(outputs, batch, "location", answers)
    losses = -log_softmax(logits, axis=-1)
    for term, expected in (
        (ClassTerm(), losses[0, range(3), 0, classes]),
        (EquivarianceTerm(), losses[1, range(3), 1, answers[:, 1]]),
    ):
        assert term(context, None)[0].mean() == pytest.approx(expected.mean(), rel=1e-5)
