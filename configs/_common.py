"""What the shipped configs share: the data's settings, and the options. keys.py has the keys."""

import contextlib
import copy
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict
from ml_collections.config_dict import FieldReference, placeholder

from fsl_jax import files
from fsl_jax.data.benchmarks import BENCHMARKS, META_DATASET_SIZE, PRETRAINED_SIZE, USER_DATA_SIZE
from fsl_jax.errors import choose, no_such_data
from fsl_jax.keys import KEYS
from fsl_jax.models.backbones import BACKBONES

_CIFAR = KEYS["data.mean"].default, KEYS["data.std"].default
_IMAGENET = (0.47214, 0.45331, 0.40996), (0.27718, 0.26775, 0.28449)
# The pixels' mean and standard deviation. A user's own data gets ImageNet's.
_STATISTICS = {
    "cifar_fs": _CIFAR,
    "fc100": _CIFAR,
    "cifar100": _CIFAR,
    "mini_imagenet": _IMAGENET,
    "tiered_imagenet": _IMAGENET,
    "meta_dataset": ((0.5,) * 3, (0.5,) * 3),
    "glyphs": ((0.5,) * 3, (0.25,) * 3),
}

Schedule = tuple[int, tuple[int, ...]]  # Epochs, and those after which the rate falls.
_SCHEDULES: dict[str, Schedule] = {
    "tiered_imagenet": (60, (30, 40, 50)),
    "meta_dataset": (90, (30, 60)),
}

_FINE_TUNING: dict[str, Any] = {
    "epochs": 5,
    "frozen_statistics": True,  # Those of a few small batches would spoil the features.
    "optimizer.name": "adamw",
    "optimizer.learning_rate": 1e-3,
    "optimizer.backbone_factor": 0.0005,  # Higher rates lose accuracy; see docs/results.md.
    "optimizer.weight_decay": 0.01,
    "optimizer.schedule": "linear",
    "optimizer.warmup_share": 0.2,
}


def data_name(argument: str) -> str:
    """The DATA of `DATA[,OPTION...]`. A folder's or a CSV file's name may have commas in it."""
    words = argument.split(",")
    for count in range(len(words), 0, -1):
        name = ",".join(words[:count])
        if name in _STATISTICS or (name and os.path.exists(os.path.expanduser(name))):  # noqa: PTH110, PTH111
            return name
    if words[0].startswith("tfds:"):
        return words[0]
    raise no_such_data(words[0], _STATISTICS)


def is_benchmark(data: str) -> bool:
    return data in _STATISTICS


class _Rule(NamedTuple):
    """An operation of a `FieldReference`."""

    fn: Callable[..., Any]
    args: list[Any]


def _following(source: FieldReference, rule: Callable[[Any], Any], kind: type) -> FieldReference:
    """A value that is `rule(source)`, whatever `source` becomes, until it is set itself."""
    # Among the operation's own arguments, a source of None would skip the rule.
    return FieldReference(kind(), op=_Rule(functools.partial(_apply, rule, source), []))


def _apply(rule: Callable[[Any], Any], source: FieldReference, _: Any) -> Any:
    return rule(source.get())


def _if_set(switch: FieldReference, value: Any, otherwise: FieldReference) -> FieldReference:
    """A value that follows `switch`, until it is set itself."""
    return FieldReference(otherwise.get(), op=_Rule(_pick, [switch, value, otherwise]))


def _pick(_: Any, switch: Any, value: Any, otherwise: Any) -> Any:
    return value if switch else otherwise


def _padding(size: int) -> int:
    return 4 if size == 32 else size // 10


def _widths(backbone: str) -> tuple[int, ...]:
    return tuple(getattr(BACKBONES[backbone], "widths", ()))


def _image_size(data: str) -> int:
    if data in BENCHMARKS:
        return BENCHMARKS[data].size
    return META_DATASET_SIZE if data == "meta_dataset" else USER_DATA_SIZE


def _scaled(factor: float, widths: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(max(int(factor * width), 1) for width in widths)


def scale_widths(c: ConfigDict, factor: float) -> None:
    """Scales the widths. If they followed the backbone, they still do."""
    before = copy.copy(c.model.get_ref("widths"))
    c.model.widths = _following(before, functools.partial(_scaled, factor), tuple)


def base(argument: str, schedule: Schedule) -> ConfigDict:
    """Plain classification of `argument`'s data, by `schedule` unless that data has its own."""
    data = data_name(argument)
    c = ConfigDict()
    for name, key in KEYS.items():
        group, _, leaf = name.rpartition(".")
        if group and group not in c:
            c[group] = ConfigDict()
        optional = isinstance(key.default, type)
        (c[group] if group else c)[leaf] = placeholder(key.default) if optional else key.default
    c.epochs, c.optimizer.decay_epochs = _SCHEDULES.get(data, schedule)
    c.data.mean, c.data.std = _STATISTICS.get(data, _IMAGENET)
    c.data.update(name=data, image_size=_image_size(data))
    if data != "glyphs":
        c.augment.padding = _following(c.data.get_ref("image_size"), _padding, int)
    _set_backbone(c, c.model.backbone, c.model.drop_rate)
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


def on_episodes(c: ConfigDict, *, ways: int, shots: int, queries: int) -> None:
    """Makes each batch an episode, and turns the class loss off."""
    c.update(sampler="episodes", batch_size=ways * (shots + queries))
    c.episode.update(ways=ways, shots=shots)
    c.loss["class"] = 0.0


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
    if c.pretrain.epochs:  # The two stages share those epochs, and only the first lowers its rate.
        c.pretrain.epochs, c.epochs, c.optimizer.decay_epochs = 8, 2, ()
    scale_widths(c, 1 / 4)
    c.data.images_per_class = 100
    c.invariance.negatives = 1024
    c.checkpoint_every = 100
    c.log_every = 10
    c.eval.episodes = 2000 if c.eval.ways else 100  # Meta-Dataset's episodes are far larger.
    c.eval.support_jitter = False
    c.eval.every = 2


def _allow_fine_tuning(c: ConfigDict) -> None:
    """The settings for training from scratch would wipe out much of what `init` has learnt."""
    c.fine_tune = _following(c.get_ref("init"), bool, bool)
    settings = dict(_FINE_TUNING)
    if c.pretrain.epochs:
        same = "epochs", "optimizer.learning_rate"
        settings |= {f"pretrain.{name.split('.')[-1]}": settings[name] for name in same}
    if not is_benchmark(c.data.name):  # A folder may have few images.
        rule = functools.partial(_size_of_start, c.data.image_size)
        size = _following(c.get_ref("init"), rule, int)
        settings |= {"data.image_size": size} | (
            {"batch_size": 16} if c.sampler == "shuffled" else {}
        )
    for name, value in settings.items():
        group, _, leaf = name.rpartition(".")
        node = c[group] if group else c
        node[leaf] = _if_set(c.get_ref("fine_tune"), value, copy.copy(node.get_ref(leaf)))


def _size_of_start(otherwise: int, init: str | None) -> int:
    """The input size of a model of ours in a local folder, or that of pretrained models."""
    if not init:
        return otherwise
    folder = Path(init).expanduser()
    if init.startswith("hf:") or (folder / "model.safetensors").is_file():
        return PRETRAINED_SIZE
    for path in folder / "model.json", folder / "model" / "model.json":
        with contextlib.suppress(OSError, ValueError, KeyError):  # Loading it will say why.
            return files.read_json(path)["preprocessing"]["image_size"]
    return otherwise


def with_options(c: ConfigDict, argument: str, *own: Callable[[ConfigDict], None]) -> ConfigDict:
    """Applies the options that `DATA[,OPTION...]` names: the common ones, or a config's `own`."""
    # In the order in which they apply: `small` shrinks whatever the others chose.
    options = {option.__name__: option for option in (resnet18, wrn28, logits_only, *own, small)}
    names = argument.removeprefix(data_name(argument)).split(",")[1:]
    chosen = [choose("config option", name, options) for name in names]
    _allow_fine_tuning(c)
    for option in options.values():
        if option in chosen:
            option(c)
    return c
