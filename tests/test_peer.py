"""The benchmarks' PyTorch peer does the authors' work, so the comparison is of like with like."""

import numpy as np
import pytest
from helpers import relative_error
from oracle import inputs
from test_oracle import EXPECTED, our_variables

from fsl_jax import load_config

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("form", ["plain", "channels_last"])
@pytest.mark.parametrize("method", ["ier", "ier_distill"])
def test_the_peers_step_matches_the_oracle(method, form):
    from benchmarks.peer.forms import DEVICE, FORMS
    from benchmarks.peer.training import Trainer

    config = load_config(method, {"model.drop_rate": 0})
    trainer = Trainer(config, FORMS[form], classes=64, images=inputs.BANK_ROWS)
    trainer.bank = torch.tensor(inputs.bank(), device=DEVICE)
    trainer.student.take(our_variables(0))
    if trainer.teacher:
        trainer.teacher.take(our_variables(1))
    views = torch.tensor(np.moveaxis(inputs.views(), -1, 2))
    indices = inputs.LABELS, inputs.BANK_INDEX, inputs.NEGATIVE_INDEX
    for theirs, tolerance in zip(EXPECTED[method]["losses"], (1e-4, 1e-3), strict=False):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            loss = trainer.step(views, *(torch.tensor(x).long() for x in indices))
        assert relative_error(loss.item(), sum(theirs.values())) < tolerance
