"""K of an image's M copies."""

import jax
import numpy as np
import pytest
from scipy.stats import chisquare

from fsl_jax import InputError, load_config
from fsl_jax.data.augment import Augment
from fsl_jax.methods.checks import check_config
from fsl_jax.methods.views.sets import view_set

IMAGES = np.random.default_rng(0).integers(0, 256, (2000, 6, 6, 3), np.uint8)


def sample(views, copies, share=0.5):
    settings = {"views": views, "sampling.copies": copies, "sampling.transformed_share": share}
    sampled = view_set(load_config("ier", settings))
    make = jax.jit(lambda images: sampled(jax.random.key(0), images, Augment(0, 0.0, False)))
    return map(np.asarray, make(IMAGES))


@pytest.mark.parametrize("copies", [1, 2, 3])
def test_each_copy_is_the_transformation_that_its_label_names(copies):
    pixels, labels = sample("m4", copies)
    assert pixels.shape[:2] == labels.shape == (2000, copies)
    expected = [
        [np.rot90(image, k) for k in own] for image, own in zip(IMAGES, labels, strict=True)
    ]
    np.testing.assert_allclose(pixels, expected, atol=1e-3)


def test_the_first_of_several_is_the_reference_and_the_others_differ_and_are_uniform():
    _, labels = sample("m16", 3)
    assert not labels[:, 0].any()
    assert (labels[:, 1:] > 0).all() and (labels[:, 1] != labels[:, 2]).all()
    assert chisquare(np.bincount(labels[:, 1:].ravel(), minlength=16)[1:]).pvalue > 1e-3


def test_a_single_copy_is_transformed_with_the_given_chance():
    _, labels = sample("m4", 1, share=0.3)
    assert chisquare(np.bincount(labels.ravel()), [1400, 200, 200, 200]).pvalue > 1e-3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sampling.copies": 17}, "makes only 16"),
        ({"sampling.copies": 1, "views": "jigsaw"}, "draws its own copies"),
        ({"sampling.copies": 2, "cutmix.share": 0.5}, "CutMix would make wrong"),
        ({"model.joint_labels": True, "cutmix.share": 0.5}, "one class for each copy"),
    ],
)
def test_samples_that_cannot_be_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        check_config(load_config("ier", settings))
