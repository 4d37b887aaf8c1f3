"""The cosine classifier and joint labels, against their formulas."""

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax

from fsl_jax.data.loader import Batch
from fsl_jax.methods.terms import TERMS, Context
from fsl_jax.methods.views.sets import VIEW_SETS
from fsl_jax.models.heads import Classifier

RNG = np.random.default_rng(0)
FEATURES = np.float32(RNG.normal(size=(6, 7)) * RNG.uniform(0.1, 10, (6, 1)))


def test_a_cosine_logit_is_the_scale_times_the_cosine():
    outputs, variables = Classifier(5, 0, 12.0).init_with_output(jax.random.key(0), FEATURES)
    expected = 12 * (1 - cdist(FEATURES, variables["params"]["directions"], "cosine"))
    np.testing.assert_allclose(outputs["class_logits"], expected, atol=1e-4)


@pytest.mark.parametrize("scale", [None, 10.0])
def test_with_joint_labels_the_two_losses_add_up_to_the_cross_entropy_of_the_pair(scale):
    outputs, _ = Classifier(5, 4, scale).init_with_output(jax.random.key(0), FEATURES)
    outputs = {name: np.asarray(value).reshape(3, 2, -1) for name, value in outputs.items()}
    labels, turns = np.array([4, 0, 2]), np.array([[0, 3], [0, 1], [2, 2]])
    batch = Batch(images=None, labels=labels, rows=None, negatives=None)
    context = Context(outputs, {}, batch, VIEW_SETS["m4"], turns, None, None)
    pairs = (4 * labels[:, None] + turns)[..., None]
    expected = -np.take_along_axis(log_softmax(outputs["joint_logits"], -1), pairs, -1)[..., 0]
    ours = TERMS["class"](context, None) + TERMS["equivariance"](context, None)
    np.testing.assert_allclose(ours, expected, rtol=1e-5)

    chances = softmax(outputs["joint_logits"], -1).reshape(3, 2, 5, 4)
    for name, summed in ("class_logits", 3), ("transform_logits", 2):
        np.testing.assert_allclose(softmax(outputs[name], -1), chances.sum(summed), atol=1e-6)
