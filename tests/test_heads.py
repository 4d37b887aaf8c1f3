"""The cosine classifier and joint labels, against their formulas."""

import jax
import numpy as np
import pytest
from helpers import context_of
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax

from fsl_jax.data.loader import Batch
from fsl_jax.methods.terms import ClassTerm, EquivarianceTerm, transform_logits
from fsl_jax.models.heads import Head, HeadSpec

RNG = np.random.default_rng(0)
FEATURES = np.float32(RNG.normal(size=(6, 7)) * RNG.uniform(0.1, 10, (6, 1)))


def test_a_cosine_logit_is_the_scale_times_the_cosine():
    head = Head(HeadSpec(5, cosine_scale=12.0))
    (logits, _), variables = head.init_with_output(jax.random.key(0), FEATURES)
    expected = 12 * (1 - cdist(FEATURES, variables["params"]["directions"], "cosine"))
    np.testing.assert_allclose(logits, expected, atol=1e-4)


@pytest.mark.parametrize("scale", [None, 10.0])
def test_with_joint_labels_the_two_losses_add_up_to_the_cross_entropy_of_the_pair(scale):
    head = Head(HeadSpec(5, cosine_scale=scale, transforms=4))
    (classes, joint), _ = head.init_with_output(jax.random.key(0), FEATURES)
    outputs = {
        "classifier": classes.reshape(3, 2, 5),
        "classifier_joint": joint.reshape(3, 2, 5, 4),
    }
    joint = np.reshape(joint, (3, 2, 20))
    labels, turns = np.array([4, 0, 2]), np.array([[0, 3], [0, 1], [2, 2]])
    batch = Batch(images=None, labels=labels, rows=None, negatives=None)
    context = context_of(outputs, batch, "m4", turns)
    pairs = (4 * labels[:, None] + turns)[..., None]
    expected = -np.take_along_axis(log_softmax(joint, -1), pairs, -1)[..., 0]
    ours = ClassTerm()(context, None)[0] + EquivarianceTerm(joint=True)(context, None)[0]
    np.testing.assert_allclose(ours, expected, rtol=1e-5)

    chances = softmax(joint, -1).reshape(3, 2, 5, 4)
    for logits, summed in (outputs["classifier"], 3), (transform_logits(outputs), 2):
        np.testing.assert_allclose(softmax(logits, -1), chances.sum(summed), atol=1e-6)
