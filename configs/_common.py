"""The settings that RFS introduced and the other methods keep. docs/configs.md explains each."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from fsl_jax.errors import choose

_CIFAR = {"mean": (0.5071, 0.4867, 0.4408), "std": (0.2675, 0.2565, 0.2761)}
_STATISTICS = {
    "cifar_fs": _CIFAR,
    "fc100": _CIFAR,
    "glyphs": {"mean": (0.5,) * 3, "std": (0.25,) * 3},
}


def base(argument: str) -> ConfigDict:
    """Everything but the schedule, for the data that `DATA[,OPTION...]` names."""
    data = argument.split(",")[0]
    c = ConfigDict()
    c.seed = 0
    c.epochs = placeholder(int)
    c.batch_size = 64
    c.max_steps = placeholder(int)
    c.checkpoint_every = 1000
    c.log_every = 50
    c.dtype = "auto"

    c.data = {"name": data, "images_per_class": placeholder(int)}
    c.data.update(choose("data set", data, _STATISTICS))
    c.augment = {"padding": 4, "jitter": 0.4, "flip": True}
    c.views = "standard"
    c.model = {
        "backbone": "resnet12",
        "widths": (64, 160, 320, 640),
        "drop_rate": 0.1,
        "dropblock_ramp_steps": 40_000,
        "head_layers": 2,
    }
    c.loss = {"class": 1.0, "equivariance": 0.0, "invariance": 0.0}
    c.invariance = {"dimensions": 64, "temperature": 1.0, "negatives": 6400, "momentum": 0.99}
    c.optimizer = {
        "learning_rate": 0.05,
        "momentum": 0.9,
        "weight_decay": 5e-4,
        "decay_epochs": (),
        "decay_factor": 0.1,
    }
    c.eval = {
        "episodes": 600,
        "ways": 5,
        "shots": (1, 5),
        "queries": 15,
        "seed": 0,
        "support_copies": 5,
        "support_jitter": False,
        "every": 5,
        "val_images_per_class": 100,
        "untrained": False,
    }
    return c.lock()  # From here on, a misspelt key is an error.


def small(c: ConfigDict) -> None:
    """A whole run that a CPU can afford, with one schedule and protocol for all methods."""
    c.model.widths = tuple(width // 4 for width in c.model.widths)
    c.data.images_per_class = 100
    c.epochs = 10
    c.optimizer.decay_epochs = (8,)
    c.invariance.negatives = 1024
    c.checkpoint_every = 100
    c.log_every = 10
    c.eval.episodes = 2000
    c.eval.support_jitter = False
    c.eval.every = 2


def with_options(c: ConfigDict, argument: str) -> ConfigDict:
    """Applies the options that `DATA[,OPTION...]` names."""
    for option in argument.split(",")[1:]:
        choose("config option", option, {"small": small})(c)
    return c
