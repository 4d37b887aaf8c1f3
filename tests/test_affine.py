import itertools

import jax
import numpy as np
import pytest
from scipy import ndimage

from fsl_jax.data.augment import Augment
from fsl_jax.methods.views.affine import PARAMETERS, warp
from fsl_jax.methods.views.sets import VIEW_SETS

IMAGE = np.random.default_rng(0).integers(1, 256, (20, 20, 3), np.uint8)


@pytest.fixture(scope="module")
def warped():
    return np.asarray(jax.jit(jax.vmap(warp, (None, 0)))(IMAGE.astype(float), np.arange(972)))


def scipy_warp(turns, right, down, scale, aspect, shear):
    """Undoes each step in turn on the grid of rows and columns, then samples there."""
    rows, columns = np.mgrid[:20, :20] - 9.5 - 20 * np.array([down, right])[:, None, None]
    for _ in range(turns):
        rows, columns = columns, -rows
    columns = columns - np.tan(shear / 180 * np.pi) * rows
    places = rows / scale + 9.5, columns / scale / aspect + 9.5
    planes = IMAGE.astype(float).transpose(2, 0, 1)
    return np.dstack(
        [ndimage.map_coordinates(p, places, order=1, mode="grid-constant") for p in planes]
    )


def test_the_labels_are_table_10_and_their_pictures_are_distinct(warped):
    shifts, factors = (-0.2, 0, 0.2), (0.67, 1, 1.33)
    table = itertools.product(range(4), shifts, shifts, factors, factors, (-20, 0, 20))
    assert sorted(PARAMETERS) == list(table)
    flat = warped.reshape(972, -1).astype(float)
    products = flat @ flat.T
    squared = products.diagonal()[:, None] + products.diagonal() - 2 * products
    assert np.sqrt(squared[~np.eye(972, dtype=bool)].min() / flat.shape[1]) > 10  # Grey levels.


def test_every_warp_matches_scipy(warped):
    for picture, parameters in zip(warped, PARAMETERS, strict=True):
        assert np.abs(picture - scipy_warp(*parameters)).max() < 0.01, parameters


def test_a_warp_gathers_whole_pixels():
    jaxpr = str(jax.make_jaxpr(warp)(IMAGE.astype(float), 0))
    assert jaxpr.count("f32[20,20,3] = gather") == jaxpr.count("= gather") == 4


def test_directions(warped):
    def picture(turns=0, right=0, down=0):
        return warped[PARAMETERS.index((turns, right, down, 1, 1, 0))]

    np.testing.assert_allclose(warped[0], IMAGE, atol=1e-3)
    np.testing.assert_allclose(picture(turns=1), np.rot90(IMAGE), atol=1e-3)
    moved = np.pad(IMAGE[4:, :-4], ((0, 4), (4, 0), (0, 0)))
    np.testing.assert_allclose(picture(right=0.2, down=-0.2), moved, atol=1e-3)


def test_ten_copies_are_the_identity_and_nine_others_that_show_their_label(warped):
    views = jax.jit(lambda x: VIEW_SETS["affine"](jax.random.key(0), x, Augment(0, 0.0, False)))
    copies, labels = map(np.asarray, views(np.tile(IMAGE, (1200, 1, 1, 1))))
    assert labels.shape == (1200, 10)
    assert not labels[:, 0].any()
    assert all(len(set(row)) == 10 for row in labels)
    assert len(np.unique(labels)) == 972
    np.testing.assert_allclose(copies[:50], warped[labels[:50]], atol=0.01)
