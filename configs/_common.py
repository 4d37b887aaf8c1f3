"""The settings that RFS introduced and the other methods keep. docs/configs.md explains each."""

import copy
import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from ml_collections import ConfigDict
from ml_collections.config_dict import FieldReference, placeholder

from fsl_jax.errors import choose, no_such_data

_CIFAR = (0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)
_IMAGENET = (0.47214, 0.45331, 0.40996), (0.27718, 0.26775, 0.28449)
# The mean, the standard deviation, and the images' side.
_DATA = {
    "cifar_fs": (*_CIFAR, 32),
    "fc100": (*_CIFAR, 32),
    "cifar100": (*_CIFAR, 32),
    "mini_imagenet": (*_IMAGENET, 84),
    "tiered_imagenet": (*_IMAGENET, 84),
    "meta_dataset": ((0.5,) * 3, (0.5,) * 3, 128),
    "glyphs": ((0.5,) * 3, (0.25,) * 3, 16),
}
_OWN = (*_IMAGENET, 84)  # A folder, or tfds:NAME.
_WIDTHS = {
    "resnet12": (64, 160, 320, 640),
    "resnet18": (64, 128, 256, 512),
    "resnet50": (256, 512, 1024, 2048),
    "wrn28": (16, 160, 320, 640),
}

Schedule = tuple[int, tuple[int, ...]]  # Epochs, and those after which the rate falls.
_SCHEDULES: dict[str, Schedule] = {
    "tiered_imagenet": (60, (30, 40, 50)),
    "meta_dataset": (90, (30, 60)),
}


def data_name(argument: str) -> str:
    """The DATA of `DATA[,OPTION...]`. A folder's or a CSV file's name may have commas in it."""
    words = argument.split(",")
    for count in range(len(words), 0, -1):
        name = ",".join(words[:count])
        if name in _DATA or (name and os.path.exists(os.path.expanduser(name))):  # noqa: PTH110, PTH111
            return name
    if words[0].startswith("tfds:"):
        return words[0]
    raise no_such_data(words[0], _DATA)


def is_benchmark(data: str) -> bool:
    return data in _DATA


class _Rule(NamedTuple):
    """An operation of a `FieldReference`."""

    fn: Callable[..., Any]
    args: list[FieldReference]


def _following(source: FieldReference, rule: Callable[[Any], Any], kind: type) -> FieldReference:
    """A value that is `rule(source)`, whatever `source` becomes, until it is set itself."""
    return FieldReference(kind(), op=_Rule(functools.partial(_apply, rule), [source]))


def _apply(rule: Callable[[Any], Any], _: Any, value: Any) -> Any:
    return rule(value)


def _padding(size: int) -> int:
    return 4 if size == 32 else size // 10


def _widths(backbone: str) -> tuple[int, ...]:
    return _WIDTHS.get(backbone, _WIDTHS["resnet12"])  # An unknown name is refused later.


def _scaled(factor: float, widths: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(int(factor * width) for width in widths)


def scale_widths(c: ConfigDict, factor: float) -> None:
    """They still follow the backbone, if they did."""
    before = copy.copy(c.model.get_ref("widths"))
    c.model.widths = _following(before, functools.partial(_scaled, factor), tuple)


def base(argument: str, schedule: Schedule) -> ConfigDict:
    """Plain classification of `argument`'s data, by `schedule` unless that data has its own."""
    data = data_name(argument)
    mean, std, size = _DATA.get(data, _OWN)
    epochs, decay_epochs = _SCHEDULES.get(data, schedule)
    c = ConfigDict()
    c.seed = 0
    c.epochs = epochs
    c.batch_size = 64
    c.max_steps = placeholder(int)
    c.checkpoint_every = 1000
    c.log_every = 50
    c.steps_per_call = placeholder(int)
    c.dtype = "auto"
    c.remat = placeholder(bool)
    c.init = placeholder(str)

    c.data = {
        "name": data,
        "image_size": size,
        "split_seed": 0,
        "class_depth": placeholder(int),
        "resized_crop": False,
        "workers": placeholder(int),
        "images_per_class": placeholder(int),
        "train_on_val": False,
        "mean": mean,
        "std": std,
    }
    padding = 4 if data == "glyphs" else _following(c.data.get_ref("image_size"), _padding, int)
    c.augment = {"padding": padding, "jitter": 0.4, "flip": True}
    c.views = "standard"
    c.sampling = {"copies": placeholder(int), "transformed_share": 0.5}
    c.cutmix = {"share": 0.0, "alpha": 0.2}
    backbone = FieldReference("resnet12")
    c.model = {
        "backbone": backbone,
        "widths": _following(backbone, _widths, tuple),
        "drop_rate": 0.1,
        "dropblock_ramp_steps": 40_000,
        "head_layers": 2,
        "cosine_scale": placeholder(float),
        "joint_labels": False,
    }
    c.loss = {
        "class": 1.0,
        "equivariance": 0.0,
        "invariance": 0.0,
        "kl_class": 0.0,
        "kl_transform": 0.0,
        "mse_invariant": 0.0,
        "mse_features": 0.0,
    }
    c.invariance = {"dimensions": 64, "temperature": 1.0, "negatives": 6400, "momentum": 0.99}
    c.teacher = {
        "kind": "none",
        "temperature": 4.0,
        "ramp": False,
        "path": placeholder(str),
        "generations": 1,
        "decay": 0.99,
        "scored": True,
    }
    c.optimizer = {
        "name": "sgd",
        "learning_rate": 0.05,
        "momentum": 0.9,
        "nesterov": False,
        "weight_decay": 5e-4,
        "adamw_factor": 0.15,
        "schedule": "steps",
        "warmup_share": 0.0,
        "decay_share": 0.7,
        "decay_epochs": decay_epochs,
        "decay_factor": 0.1,
        "cosine_floor": 1e-3,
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
    c.lock()  # From here on, a misspelt key is an error.
    if data == "meta_dataset":
        resnet18(c)
        c.batch_size = 256
        c.optimizer.update(learning_rate=0.1, weight_decay=1e-4)
        c.data.resized_crop = True
        c.augment.jitter = 0.0
        c.eval.update(episodes=1000, ways=None, shots=None, queries=None)
    return c


def _set_backbone(c: ConfigDict, name: str, drop_rate: float) -> None:
    c.model.update(backbone=name, drop_rate=drop_rate)
    c.model.widths = _following(c.model.get_ref("backbone"), _widths, tuple)


def resnet18(c: ConfigDict) -> None:
    _set_backbone(c, "resnet18", drop_rate=0.0)


def wrn28(c: ConfigDict) -> None:
    _set_backbone(c, "wrn28", drop_rate=0.3)


def logits_only(c: ConfigDict) -> None:
    """Distils the class logits alone: the "supervised KD" of IER's Table 6."""
    c.loss.update(kl_transform=0.0, mse_invariant=0.0, mse_features=0.0)


def small(c: ConfigDict) -> None:
    """A whole run that a CPU can afford, with one protocol for all methods."""
    squeezed = tuple(max(round(10 * epoch / c.epochs), 1) for epoch in c.optimizer.decay_epochs)
    # The methods that are compared on ResNet-12 share one schedule.
    c.optimizer.decay_epochs = (8,) if c.model.backbone == "resnet12" else squeezed
    c.epochs = 10
    scale_widths(c, 1 / 4)
    c.data.images_per_class = 100
    c.invariance.negatives = 1024
    c.checkpoint_every = 100
    c.log_every = 10
    c.eval.episodes = 2000 if c.eval.ways else 100  # Uneven ones are far larger, on ten sources.
    c.eval.support_jitter = False
    c.eval.every = 2


def with_options(c: ConfigDict, argument: str, *own: Callable[[ConfigDict], None]) -> ConfigDict:
    """Applies the options that `DATA[,OPTION...]` names: the common ones, or a config's `own`."""
    # In the order in which they apply: `small` shrinks whatever the others chose.
    options = {option.__name__: option for option in (resnet18, wrn28, logits_only, *own, small)}
    names = argument.removeprefix(data_name(argument)).split(",")[1:]
    chosen = [choose("config option", name, options) for name in names]
    for option in options.values():
        if option in chosen:
            option(c)
    return c
