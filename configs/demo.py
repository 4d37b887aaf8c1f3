"""IER on synthetic glyphs, scored on unseen ones before and after. Needs no download.

    fsl-jax train --config=demo --workdir=runs/demo

Time and scores are in docs/results.md.
"""

from ml_collections import ConfigDict

from fsl_jax.configs import _common, ier


def get_config(argument: str = "glyphs") -> ConfigDict:
    c = ier.get_config(_common.data_name(argument))
    c.epochs = 3
    c.optimizer.decay_epochs = (2,)
    c.batch_size = 32
    c.checkpoint_every = 200
    c.log_every = 20
    c.views = "m4"
    # A mirrored character is another character, and the glyphs' colours are random already.
    c.augment.update(padding=1, jitter=0.0, flip=False)
    c.model.update(widths=(16, 32, 48, 64), drop_rate=0.0)
    c.invariance.negatives = 256
    c.eval.update(every=1, untrained=True)
    return _common.with_options(c, argument)
