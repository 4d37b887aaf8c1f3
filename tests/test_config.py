import copy
from pathlib import Path

import numpy as np
import pytest
from helpers import noise_split

from fsl_jax import InputError, load_config
from fsl_jax.training.recipe import make_recipe

SPLIT = noise_split([128] * 5, size=32)  # Ten steps an epoch.


def test_a_name_and_its_file_are_the_same():
    file = Path(__file__).parents[1] / "configs" / "ier.py"
    assert load_config(f"{file}:fc100,small", {"file": None}) == load_config("ier:fc100,small")


def test_a_users_file_can_build_on_a_shipped_one(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from fsl_jax.configs import ier\n"
        "def get_config(argument):\n"
        "    c = ier.get_config(argument)\n"
        "    c.views = 'm8'\n"
        "    return c\n"
    )
    expected = load_config("ier:fc100", {"views": "m8", "file": tmp_path / "mine.py"})
    assert load_config(f"{tmp_path}/mine.py:fc100") == expected


@pytest.mark.parametrize(
    ("last_lines", "message"),
    [
        ("c.epoch = 3; return c", r'line 4: .*"epoch" does not exist'),
        ("c.optimizer.lr = 0.5; return c", r'line 4: .*"lr" does not exist'),
        ("c.epochs = 3", "returns a ConfigDict"),
        ("return c(", "SyntaxError"),
        ("return type(c)()", "has no seed"),
    ],
)
def test_a_mistake_in_a_users_file_is_named(last_lines, message, tmp_path):
    start = "from fsl_jax.configs import ier\ndef get_config():\n    c = ier.get_config()\n"
    (tmp_path / "mine.py").write_text(f"{start}    {last_lines}\n")
    with pytest.raises(InputError, match=message):
        load_config(f"{tmp_path}/mine.py")


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("ier", ((64, 160, 320, 640), None, 6400, "m16", 600, False)),
        ("rfs", ((64, 160, 320, 640), None, 6400, "standard", 600, True)),
        ("ier:fc100,small", ((16, 40, 80, 160), 100, 1024, "m16", 2000, False)),
        ("rfs:fc100,small", ((16, 40, 80, 160), 100, 1024, "standard", 2000, False)),
    ],
)
def test_sizes_and_protocols(spec, expected):
    c = load_config(spec)
    sizes = c.model.widths, c.data.images_per_class, c.invariance.negatives
    assert (*sizes, c.views, c.eval.episodes, c.eval.support_jitter) == expected


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("loss.invariance", "0", 0.0),
        ("optimizer.learning_rate", "1e-2", 0.01),
        ("augment.flip", "False", False),
        ("max_steps", "7", 7),
        ("data.images_per_class", "None", None),
        ("eval.shots", "5", (5,)),
        ("model.widths", "(8, 8,16,16)", (8, 8, 16, 16)),
        ("optimizer.decay_epochs", "()", ()),
    ],
)
def test_overrides_are_parsed_by_the_keys_type(key, text, value):
    parsed = load_config("ier:cifar_fs,small", {key: text})[key]
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize(
    ("spec", "epochs_at_each_rate"),
    [
        ("ier:cifar_fs", [60, 5]),
        ("ier:fc100", [60, 5]),
        ("rfs:cifar_fs", [45, 15, 15, 15]),
        ("rfs:mini_imagenet", [60, 20, 20]),
        ("rfs_distill:tiered_imagenet", [30, 10, 10, 10]),
        ("ier_distill:tiered_imagenet", [30, 10, 10, 10]),
        ("ier:cifar_fs,small", [8, 2]),
        ("rfs:cifar_fs,small", [8, 2]),
    ],
)
def test_schedules_are_the_papers(spec, epochs_at_each_rate):
    recipe = make_recipe(load_config(spec, {"teacher.kind": "ema"}), SPLIT)  # It needs no model.
    rates = 0.05 * 0.1 ** np.arange(len(epochs_at_each_rate))
    expected = np.repeat(rates, 10 * np.array(epochs_at_each_rate))
    np.testing.assert_allclose(
        recipe.method.learning_rate(np.arange(recipe.steps)), expected, rtol=1e-5
    )


def test_osd_follows_a_cosine_from_its_rate_to_a_thousandth():
    recipe = make_recipe(load_config("osd"), SPLIT)
    steps = np.arange(recipe.steps + 1)
    expected = 5e-5 + (0.05 - 5e-5) * np.cos(np.pi / 2 * steps / 2000) ** 2
    np.testing.assert_allclose(recipe.method.learning_rate(steps), expected, rtol=1e-3)


@pytest.mark.parametrize(("option", "epochs"), [("", [60, 60, 40, 40]), (",small", [3, 3, 2, 2])])
def test_the_supervised_schedule(option, epochs):
    recipe = make_recipe(load_config(f"cifar100_supervised:cifar100{option}"), SPLIT)
    expected = np.repeat(0.1 / 5 ** np.arange(4), 5 * np.array(epochs))
    np.testing.assert_allclose(
        recipe.method.learning_rate(np.arange(recipe.steps)), expected, rtol=1e-5
    )


def test_options_apply_in_any_order():
    c = load_config("ier_distill:fc100,small,resnet18,logits_only")
    assert (c.model.backbone, c.model.widths) == ("resnet18", (16, 32, 64, 128))
    on = {name for name, weight in c.loss.items() if weight}
    assert on == {"class", "equivariance", "invariance", "kl_class"}


def test_max_steps_ends_early_on_the_same_schedule():
    recipe = make_recipe(load_config("ier:cifar_fs,small", {"max_steps": 20}), SPLIT)
    assert recipe.steps == 20
    assert recipe.method.learning_rate(19) == pytest.approx(0.05)


@pytest.mark.parametrize(
    ("spec", "widths"),
    [
        ("rfs:cifar_fs", (256, 512, 1024, 2048)),
        ("rfs:meta_dataset", (256, 512, 1024, 2048)),
        ("rfs:cifar_fs,small", (64, 128, 256, 512)),
    ],
)
def test_a_backbone_brings_its_own_widths_unless_some_are_given(spec, widths):
    assert load_config(spec, {"model.backbone": "resnet50"}).model.widths == widths
    config = copy.deepcopy(load_config(spec))
    config.model.backbone = "resnet50"
    assert config.model.widths == widths
    given = {"model.widths": (4, 4, 4, 4), "model.backbone": "resnet50"}
    assert load_config(spec, given).model.widths == (4, 4, 4, 4)
