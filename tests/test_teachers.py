import dataclasses

import jax
import numpy as np
import pytest
from helpers import batches, noise_split, untrained_model
from numpy.lib.stride_tricks import sliding_window_view

from fsl_jax import InputError, load_config
from fsl_jax.training.recipe import make_recipe
from fsl_jax.training.state import abstract_state, initial_state
from fsl_jax.training.step import make_step

pytestmark = pytest.mark.usefixtures("quick_compiler", "accelerator_conv")

SPLIT = noise_split([4] * 4)
TINY = {"batch_size": 8, "model.widths": (4, 4, 4, 4), "dtype": "float32"}
LOADER = batches(SPLIT, batch_size=8, negatives=4, steps=4, seed=0)


def recipe_of(name, overrides=None, teacher=None, split=SPLIT):
    return make_recipe(load_config(name, TINY | (overrides or {})), split, teacher)


def run_steps(recipe):
    """The states from the initial one on, and each step's metrics."""
    state, step = initial_state(recipe), make_step(recipe)
    states, history = [jax.tree.map(np.array, state)], []
    for batch in LOADER:
        state, metrics = step(state, batch)
        states.append(jax.tree.map(np.array, state))
        history.append(jax.tree.map(float, metrics))
    return states, history


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)]).astype(float)


@pytest.fixture(scope="module")
def osd():
    changes = {"teacher.decay": 0.7, "teacher.ramp": True, "epochs": 4, "model.drop_rate": 0}
    plain = {"augment.padding": 0, "augment.jitter": 0, "augment.flip": False, "cutmix.share": 0}
    return run_steps(recipe_of("osd", changes | plain))


def test_the_average_is_its_closed_form(osd):
    states, _ = osd
    students = np.array([flat(state.params) for state in states])
    for n, state in enumerate(states):
        weights = np.array([0.7**n, *(0.3 * 0.7 ** (n - k) for k in range(1, n + 1))])
        np.testing.assert_allclose(
            flat(state.teacher["params"]), weights @ students[: n + 1], atol=1e-6
        )
    assert np.abs(flat(state.teacher["params"]) - students[-1]).max() > 1e-2


def test_the_teacher_sees_the_students_input_in_training_mode(osd):
    states, history = osd
    # At first it is the student's copy, so it gives the same outputs and moves its own statistics.
    assert history[0]["kl_class"] == pytest.approx(0, abs=1e-5)
    assert history[-1]["kl_class"] > 1e-4
    ours, students = (
        flat(states[1].teacher["batch_stats"]),
        flat(states[1].collections["batch_stats"]),
    )
    np.testing.assert_allclose(ours, students, atol=1e-5)
    assert np.abs(students - flat(states[0].collections["batch_stats"])).max() > 1e-2


def test_the_teachers_statistics_are_its_own_pass_averaged_with_the_students(osd):
    # Without augmentation, the first BatchNorm's input is the padded picture's convolution.
    states, _ = osd
    pixels = (LOADER[3].images / 255 - (0.5071, 0.4867, 0.4408)) / (0.2675, 0.2565, 0.2761)
    patches = sliding_window_view(np.pad(pixels, ((0,), (1,), (1,), (0,))), (3, 3), (1, 2))
    kernel = states[3].teacher["params"]["backbone"]["block_1"]["conv_1"]["kernel"]
    variance = np.einsum("nyxcij,ijck->nyxk", patches, kernel).var(axis=(0, 1, 2), ddof=1)
    before, after, student = (
        variables["batch_stats"]["backbone"]["block_1"]["norm_1"]["var"]
        for variables in (states[3].teacher, states[4].teacher, states[4].variables)
    )
    own_pass = 0.9 * before + 0.1 * variance
    np.testing.assert_allclose(after, 0.7 * own_pass + 0.3 * student, rtol=1e-5)
    assert np.abs(after / own_pass - 1).max() > 1e-4


def test_the_ramp_moves_the_class_weight_to_the_kl_by_epoch(osd):
    for share, m in zip((0.25, 0.25, 0.5, 0.5), osd[1], strict=True):
        assert m["loss"] == pytest.approx((1 - share) * m["class"] + share * m["kl_class"])


@pytest.mark.parametrize("name", ["osd", "rfs_distill"])
def test_no_gradient_reaches_a_teacher(name):
    frozen = untrained_model(recipe_of("rfs"), SPLIT) if name == "rfs_distill" else None
    recipe = recipe_of(name, teacher=frozen)
    state, step = initial_state(recipe), make_step(recipe)

    def kl(params, teacher):
        return step(state.replace(params=params, teacher=teacher), LOADER[0])[1]["kl_class"]

    # The step differentiates inside, so its custom rules allow only this reverse mode outside.
    student, teacher = jax.jit(jax.grad(kl, (0, 1)))(state.params, state.teacher)
    assert flat(student).any()
    assert not flat(teacher).any()


def test_a_frozen_teacher_stays_as_it_is_and_its_student_starts_afresh():
    teacher = untrained_model(recipe_of("rfs"), SPLIT)
    before = flat(teacher.variables)
    states, _ = run_steps(recipe_of("rfs_distill", teacher=teacher))
    np.testing.assert_array_equal(flat(states[-1].teacher), before)
    np.testing.assert_array_equal(flat(teacher.variables), before)
    assert np.abs(flat(states[0].variables) - before).max() > 0.1


def shell_of(recipe, split=SPLIT):
    return untrained_model(recipe, split, abstract_state(recipe))


@pytest.mark.parametrize(
    ("name", "overrides", "split", "message"),
    [
        ("ier", {}, noise_split([4] * 3), "other classes: it lacks class 3"),
        ("ier", {}, noise_split([4] * 5), "other classes: it adds class 4"),
        ("ier", {}, noise_split([4] * 4, size=32), "32 px input"),
        ("rfs", {}, SPLIT, "no equivariance or invariance head"),
        ("ier", {"loss.invariance": 0}, SPLIT, "no invariance head"),
        ("ier", {"views": "m8"}, SPLIT, "other transformations: m8, not m4"),
        ("ier", {"views": "location"}, SPLIT, "other transformations: location, not m4"),
        ("ier", {"views": "m4", "invariance.dimensions": 8}, SPLIT, "8 outputs, not 64"),
        ("ier", {"views": "m4", "model.widths": (4, 4, 4, 8)}, SPLIT, "8 features, not 4"),
    ],
)
def test_a_teacher_that_does_not_fit_is_refused_by_name(name, overrides, split, message):
    teacher = shell_of(recipe_of(name, overrides, split=split), split)
    with pytest.raises(InputError, match=f"the teacher runs/mine has .*{message}"):
        recipe_of("ier_distill", {"views": "m4", "teacher.path": "runs/mine"}, teacher)


def test_a_teacher_may_have_another_backbone_and_brings_its_own_normalisation():
    changes = {"model.widths": (2, 2, 2, 2), "data.std": (2.0,) * 3}
    teacher = shell_of(recipe_of("rfs:cifar_fs,resnet18", changes))
    ones = jax.tree.map(lambda leaf: np.full(leaf.shape, 0.3, np.float32), teacher.variables)
    teacher = dataclasses.replace(teacher, variables=ones)
    recipe = recipe_of("rfs_distill", teacher=teacher)
    outputs, _ = jax.jit(recipe.method.teacher.teach)(ones, SPLIT.images[:, None], None)
    np.testing.assert_allclose(outputs["features"][:, 0], teacher.embed(SPLIT.images), rtol=1e-4)
