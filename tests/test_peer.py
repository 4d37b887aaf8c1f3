"""The benchmarks' PyTorch peer does the authors' work, so the comparison is of like with like."""

import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from helpers import batches, noise_split, relative_error
from oracle import inputs
from test_oracle import EXPECTED, our_variables

from fsl_jax import devices, load_config
from fsl_jax.training.recipe import make_recipe
from fsl_jax.training.state import initial_state
from fsl_jax.training.step import make_step

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    ("method", "form"),
    [
        ("ier", "channels_last"),
        ("ier_distill", "plain"),
        ("ier", "tuned"),
        ("ier_distill", "tuned"),
    ],
)
def test_the_peers_step_matches_the_oracle(method, form):
    from benchmarks.peer.forms import DEVICE, FORMS
    from benchmarks.peer.training import Trainer

    if form == "tuned" and str(DEVICE) == "cpu" and not devices.cpu_has_bfloat16():
        pytest.skip("this processor would take minutes to emulate bfloat16")
    config = load_config(method, {"model.drop_rate": 0})
    trainer = Trainer(config, FORMS[form], classes=64, images=inputs.BANK_ROWS)
    trainer.bank = torch.tensor(inputs.bank(), device=DEVICE)
    trainer.student.take(flatten_dict(our_variables(0), sep="/"))
    if trainer.teacher:
        trainer.teacher.take(flatten_dict(our_variables(1), sep="/"))
    views = torch.tensor(np.moveaxis(inputs.views(), -1, 2))
    indices = inputs.LABELS, inputs.BANK_INDEX, inputs.NEGATIVE_INDEX
    tolerances = (2e-2,) if form == "tuned" else (1e-4, 1e-3)
    for theirs, tolerance in zip(EXPECTED[method]["losses"], tolerances, strict=False):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            loss = trainer.step(views, *(torch.tensor(x).long() for x in indices))
        assert relative_error(loss.item(), sum(theirs.values())) < tolerance


def test_the_peers_osd_step_matches_ours_without_its_randomness():
    from benchmarks.peer.forms import FORMS
    from benchmarks.peer.training import Trainer

    still = {"augment.padding": 0, "augment.jitter": 0, "augment.flip": False, "cutmix.share": 0}
    tiny = {"model.widths": (4, 4, 4, 8), "model.drop_rate": 0, "batch_size": 8}
    config = load_config("osd", still | tiny | {"teacher.decay": 0.7, "dtype": "float32"})
    split = noise_split([10] * 4)
    recipe, trainer = (
        make_recipe(config, split),
        Trainer(config, FORMS["plain"], classes=4, images=40),
    )
    state, step = initial_state(recipe), make_step(recipe)
    trainer.student.take(flatten_dict(state.variables, sep="/"))
    trainer.teacher.take(flatten_dict(state.teacher, sep="/"))
    for batch in batches(split, batch_size=8, negatives=0, steps=4, seed=0):
        state, metrics = step(state, batch)
        views = np.moveaxis(np.array(recipe.preprocessing.normalise(batch.images)), -1, 1)[:, None]
        loss = trainer.step(*map(torch.tensor, (views, batch.labels.astype(int), batch.rows)))
        assert relative_error(loss.item(), metrics["loss"]) < 1e-3
    assert metrics["kl_class"] > 0.01 * metrics["loss"]
