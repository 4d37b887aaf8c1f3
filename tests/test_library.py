"""A method that is put together in Python, and pieces that come from outside the package."""

import dataclasses
import json
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import noise_split, read_metrics

import fsl_jax
from fsl_jax import InputError, plugins
from fsl_jax.data.samplers import ShuffledBatches
from fsl_jax.methods.checks import check_config
from fsl_jax.methods.method import Method, Term
from fsl_jax.methods.teachers import EmaTeacher
from fsl_jax.methods.terms import ClassTerm, DistillationTerm
from fsl_jax.methods.views.sets import VIEW_SETS
from fsl_jax.models.backbones import BACKBONES, describe_backbone

pytestmark = pytest.mark.usefixtures("quick_compiler")

SPLIT = noise_split([4] * 3)


class Counting(nn.Module):
    """A backbone with a collection of its own, which counts the passes in training mode."""

    features: int = 5

    @nn.compact
    def __call__(self, x, *, train, step):
        passes = self.variable("counters", "passes", lambda: jnp.zeros((), jnp.int32))
        if train:
            passes.value += 1
        return nn.Dense(self.features)(x.mean(axis=(1, 2)))


class Probe(Term):
    """Logs what it is given. Its state adds up the steps."""

    def init(self, key, data):
        return jnp.asarray(len(data.images))

    def __call__(self, context, total):
        metrics = {"total": total, "draw": jax.random.uniform(context.key)}
        return jnp.ones(()), total + context.step, metrics


METHOD = Method(
    backbone=Counting(),
    sampler=ShuffledBatches(4),
    terms={
        "class": (1.0, ClassTerm()),
        "a": (lambda step: 0.5 * step, Probe()),
        "b": (2.0, Probe()),
        "taught": (1.0, DistillationTerm(lambda outputs: outputs["features"])),
    },
    optimizer=optax.adam(0.01),
    teacher=EmaTeacher(0.5),
)


@pytest.fixture
def counting():
    BACKBONES.add("counting", Counting)
    yield
    del BACKBONES["counting"]


def test_terms_get_their_state_a_key_and_the_step_also_across_a_stop(counting, tmp_path):
    fsl_jax.fit(METHOD, SPLIT, tmp_path, steps=2, log_every=1)
    with pytest.raises(InputError, match=r"is at step 2\. Pass resume=True"):
        fsl_jax.fit(METHOD, SPLIT, tmp_path, steps=4)
    model = fsl_jax.fit(METHOD, SPLIT, tmp_path, steps=4, log_every=1, resume=True)
    lines = read_metrics(tmp_path)
    assert [line["a_total"] for line in lines] == [12, 12, 13, 15]
    assert len({line[f"{name}_draw"] for line in lines for name in "ab"}) == 8
    for step, line in enumerate(lines):
        assert line["loss"] == pytest.approx(line["class"] + line["taught"] + 0.5 * step + 2)
    loaded = fsl_jax.load_model(tmp_path)
    assert loaded.variables["counters"]["backbone"]["passes"] == 4
    assert loaded.feature_width == 5
    np.testing.assert_array_equal(loaded.embed(SPLIT.images), model.embed(SPLIT.images))


def test_a_model_names_its_backbone_but_never_what_to_import(counting, tmp_path):
    fsl_jax.fit(METHOD, SPLIT, tmp_path, steps=0)
    path = tmp_path / "model" / "model.json"
    description = json.loads(path.read_text())

    def load(**changes):
        architecture = description["architecture"] | changes
        path.write_text(json.dumps(description | {"architecture": architecture}))
        return fsl_jax.load_model(tmp_path)

    (tmp_path / "mine.py").write_text("raise SystemExit('it ran')")
    for name in str(tmp_path / "mine.py"), "test_library.Counting":
        with pytest.raises(InputError, match=f"unknown backbone '{name}'"):
            load(backbone=name)
    with pytest.raises(InputError, match="the weights do not fit their network"):
        load(arguments={"features": 6}).embed(SPLIT.images)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"teacher": None}, "'taught' needs a teacher"),
        ({"terms": {"class": (0, ClassTerm())}}, "nothing to train"),
        ({"terms": {"a": (1, ClassTerm()), "b": (1, ClassTerm(9.0))}}, "'classifier' is taken"),
        ({"backbone": Counting(features=np.int64(3))}, "must be numbers, text or tuples"),
        ({"sampler": ShuffledBatches(13)}, "too large for 12 training images"),
    ],
)
def test_a_method_that_cannot_work_is_refused_before_it_trains(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        fsl_jax.fit(dataclasses.replace(METHOD, **changes), SPLIT, tmp_path / "run", steps=1)
    assert not (tmp_path / "run").exists()


def test_a_key_that_the_backbone_would_ignore_is_refused(counting):
    config = fsl_jax.load_config("rfs:cifar_fs,small", {"model.backbone": "counting"})
    check_config(config)
    with config.unlocked():
        config.model.featurs = 7
    with pytest.raises(InputError, match="the backbone counting has no featurs"):
        check_config(config)


def test_a_shipped_name_cannot_be_replaced():
    with pytest.raises(InputError, match="has a backbone 'resnet12' already"):
        BACKBONES.add("resnet12", Counting)


def test_an_installed_package_adds_its_pieces_when_one_is_first_named(tmp_path, monkeypatch):
    (info := tmp_path / "mine-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[fsl_jax.plugins]\nmine = my_pieces\n")
    (tmp_path / "my_pieces.py").write_text(
        "from fsl_jax.models.backbones import BACKBONES\n"
        "class Narrow(BACKBONES['resnet12']):\n"
        "    widths: tuple = (1, 2, 3, 4)\n"
        "BACKBONES.add('narrow', Narrow)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    plugins._load_installed_plugins.cache_clear()
    fsl_jax.load_config("rfs")
    assert "my_pieces" not in sys.modules
    assert fsl_jax.load_config("rfs", {"model.backbone": "narrow"}).model.widths == (1, 2, 3, 4)
    del BACKBONES["narrow"], sys.modules["my_pieces"]


class Unusual(nn.Module):
    """It has a loop, and variables with slashes in their names."""

    @nn.compact
    def __call__(self, x, *, train, step):
        rows = nn.WeightNorm(nn.Dense(3))(x.mean(axis=2))
        return nn.RNN(nn.SimpleCell(4))(rows)[:, -1]


class Minimum(Term):
    def __init__(self, negatives):
        self.negatives = negatives

    def init(self, key, data):
        return jnp.full(len(data.images), jnp.inf)

    def __call__(self, context, least):
        least = least.at[context.batch.rows].min(1.0)
        return jnp.zeros(()), least, {"negatives": len(context.batch.negatives)}


def test_unusual_pieces_train_resume_and_open_again(tmp_path, request):
    BACKBONES.add("unusual", Unusual)
    request.addfinalizer(lambda: BACKBONES.pop("unusual"))
    terms = {"class": (1, ClassTerm()), "few": (1, Minimum(2)), "many": (1, Minimum(7))}
    noisy = optax.noisy_sgd(0.01, key=0)  # Its state has a random key.
    method = Method(Unusual(), ShuffledBatches(4), terms, noisy, VIEW_SETS["m4"])
    first = fsl_jax.fit(method, noise_split([4] * 4), tmp_path / "first", steps=0)
    for steps in 1, 2:
        model = fsl_jax.fit(method, SPLIT, tmp_path, steps=steps, resume=True, start=first)
    line = read_metrics(tmp_path)[-1]
    assert (line["few_negatives"], line["many_negatives"]) == (2, 7)
    loaded = fsl_jax.load_model(tmp_path)
    np.testing.assert_array_equal(loaded.embed(SPLIT.images), model.embed(SPLIT.images))
    assert (loaded.origin["views"], loaded.origin["also_seen"]) == ("m4", ["class 3"])


def test_a_state_that_would_be_dropped_is_refused(tmp_path):
    class Forgetful(Term):
        def __call__(self, context, state):
            return jnp.zeros(()), context.step, {}

    method = dataclasses.replace(METHOD, terms={"mine": (1, Forgetful())})
    with pytest.raises(InputError, match="'mine' returns a state, but its `init` gives none"):
        fsl_jax.fit(method, SPLIT, tmp_path, steps=1)


def test_backbones_of_two_files_keep_their_names_although_their_classes_share_one(tmp_path):
    for name in "first", "second":
        (file := tmp_path / f"{name}.py").write_text(
            "from fsl_jax.models.backbones import BACKBONES\n"
            "class Net(BACKBONES['resnet12']): pass\n"
            f"BACKBONES.add('{name}', Net)\n"
        )
        fsl_jax.load_plugin(file)
    for name in "first", "second":
        assert describe_backbone(BACKBONES.pop(name)())["backbone"] == name
