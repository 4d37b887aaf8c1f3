"""Every config key: its default, the values it may have, its meaning, and when it may change."""

import enum
import math
from collections.abc import Callable
from typing import Any, NamedTuple


class Rule(NamedTuple):
    words: str
    holds: Callable[[Any], bool]


class Trait(enum.Flag):
    NONE = 0
    RESUMABLE = enum.auto()  # It changes no weight, so it may change when a run resumes.
    COMPARABLE = enum.auto()  # With any value, a run can still be compared with a paper's.
    PER_HOST = enum.auto()  # The hosts of one run may have different values.
    METHOD = enum.auto()  # Another value makes another method, and not a variant of this one.
    TABLE = enum.auto()  # A paper's table fixes it, so `reproduce` refuses to change it.


class Key(NamedTuple):
    default: Any  # Or a type, for a key that is None until it is given a value of that type.
    rule: Rule
    meaning: str
    traits: Trait = Trait.NONE

    @property
    def plain_default(self) -> Any:
        return None if isinstance(self.default, type) else self.default


def _whole(least: int, most: int | None = None) -> Rule:
    words = f"a whole number from {least}{f' to {most}' if most else ''}"
    return Rule(words, lambda x: isinstance(x, int) and least <= x <= (most or 2**31 - 1))


def _or_none(rule: Rule) -> Rule:
    return Rule(f"None or {rule.words}", lambda x: x is None or rule.holds(x))


def _each(rule: Rule, length: int | None = None) -> Rule:
    words = f"{length or 'a list of'} values, each {rule.words}"
    return Rule(words, lambda xs: length in (None, len(xs)) and all(map(rule.holds, xs)))


NOT_NEGATIVE = Rule("0 or more", lambda x: 0 <= x < math.inf)
_POSITIVE = Rule("above 0", lambda x: 0 < x < math.inf)
_BELOW_ONE = Rule("at least 0 and below 1", lambda x: 0 <= x < 1)
_SHARE = Rule("from 0 to 1", lambda x: 0 <= x <= 1)
_SOME_SHARE = Rule("above 0 and at most 1", lambda x: 0 < x <= 1)
_COUNT, _ANY_COUNT, _LIMIT = _whole(1), _whole(0), _or_none(_whole(1))
_BOOL = Rule("true or false", lambda x: isinstance(x, bool))
_NAME = Rule("a name", bool)
_PATH = _or_none(Rule("a folder or a file", bool))
_PROTOCOL = Rule("anything", lambda _: True)  # The protocol checks these, as for `evaluate`.

_RESUME, _METHOD, _TABLE = Trait.RESUMABLE, Trait.METHOD, Trait.TABLE
_FREE = _RESUME | Trait.COMPARABLE
_PLACE = _RESUME | Trait.PER_HOST  # A file may move. What it holds is known by its fingerprint.

# A key a line reads as a table, which the formatter would break up.
# fmt: off
KEYS = {
    "seed": Key(0, _ANY_COUNT, "of the weights, batches, views and dropout", Trait.COMPARABLE),
    "epochs": Key(65, _COUNT, "changing it does not move `optimizer.decay_epochs`"),
    "batch_size": Key(64, _COUNT, "images a step over all devices, before copies are made"),
    "max_steps": Key(int, _or_none(_ANY_COUNT),
        "ends each stage early, on the same schedule; 0 scores the untrained network", _RESUME),
    "checkpoint_every": Key(1000, _COUNT, "in steps; the last step is always saved", _FREE),
    "log_every": Key(50, _COUNT, "in steps; the last step is always logged", _FREE),
    "steps_per_call": Key(int, _or_none(_whole(1, 1000)),
        "the most steps in one call to the device; it changes only the speed", _FREE),
    "dtype": Key("auto", _NAME,
        "of activations; `auto` is `float32` on the CPU, and else `bfloat16`", Trait.COMPARABLE),
    "remat": Key(bool, _or_none(_BOOL),
        "recomputes activations to save memory; by default only if they would not fit", _FREE),
    "init": Key(str, _PATH, "a model whose backbone the run starts with", _PLACE),
    "fine_tune": Key(False, _BOOL, "is on with `init`, and makes other keys' defaults gentler"),
    "frozen_statistics": Key(False, _BOOL,
        "the backbone trains in inference mode, so BatchNorm keeps its statistics"),
    "file": Key(str, _PATH, "your config file, which the workdir copies", _PLACE | _FREE),
    "data.name": Key("cifar_fs", _NAME, "set only by `:DATA`", _PLACE | _METHOD),
    "data.image_size": Key(32, _whole(16, 1024), "only Meta-Dataset and your own data can vary it"),
    "data.split_seed": Key(0, _ANY_COUNT, "divides a folder's classes, if it has no splits"),
    "data.class_depth": Key(int, _LIMIT, "the levels of folders that name a class; by default one"),
    "data.resized_crop": Key(False, _BOOL, "Meta-Dataset: trains on random parts of the originals"),
    "data.workers": Key(int, _or_none(_whole(0, 1000)),
        "Meta-Dataset: processes that decode; by default the spare cores", _PLACE | _FREE),
    "data.images_per_class": Key(int, _LIMIT, "trains on the first so many of each class"),
    "data.train_on_val": Key(False, _BOOL,
        "trains on the validation classes too, and validates nothing", _METHOD | _TABLE),
    "data.mean": Key((0.5071, 0.4867, 0.4408), _each(_SHARE, 3), "of the pixels, from 0 to 1"),
    "data.std": Key((0.2675, 0.2565, 0.2761), _each(_POSITIVE, 3), "their standard deviation"),
    "sampler": Key("shuffled", _NAME, "how batches are drawn: `shuffled` or `episodes`", _METHOD),
    "episode.ways": Key(5, _whole(2), "`episodes`: the classes of a batch, with equal shares"),
    "episode.shots": Key(5, _COUNT, "`episodes`: support images of a class; the rest are queries"),
    "pretrain.epochs": Key(0, _ANY_COUNT, "of a first stage that trains a classifier", _METHOD),
    "pretrain.batch_size": Key(128, _COUNT, "of that stage"),
    "pretrain.learning_rate": Key(0.1, NOT_NEGATIVE, "of that stage; it falls after 90% of it"),
    "augment.padding": Key(4, _ANY_COUNT,
        "black pixels around the image before the crop; except at 32 px, a tenth of the side"),
    "augment.jitter": Key(0.4, _SHARE, "scales brightness, contrast and saturation by 1 ± this"),
    "augment.flip": Key(True, _BOOL, "mirrors half of the images"),
    "views": Key("standard", _NAME, "one view, `m3` to `m24`, `affine` or a pretext task", _METHOD),
    "sampling.copies": Key(int, _LIMIT, "trains on so many of an image's copies, and not on all"),
    "sampling.transformed_share": Key(0.5, _SHARE, "the chance that a single copy is transformed"),
    "cutmix.share": Key(0.0, _SHARE, "the chance that a batch's copy is mixed", _METHOD),
    "cutmix.alpha": Key(0.2, _POSITIVE, "the parameter of the Beta distribution of a box's area"),
    "model.backbone": Key("resnet12", _NAME, "or `resnet18`, `resnet50`, `wrn28` or `vit`"),
    "model.widths": Key((64, 160, 320, 640), _each(_COUNT), "the backbone's own, unless it is set"),
    "model.drop_rate": Key(0.1, _BELOW_ONE, "of the backbone's dropout and DropBlock"),
    "model.dropblock_ramp_steps": Key(40_000, _COUNT, "over which DropBlock's rate rises from 0"),
    "model.head_layers": Key(2, _ANY_COUNT, "hidden layers in each of IER's two heads"),
    "model.cosine_scale": Key(float, _or_none(_POSITIVE), "makes a class's logit this × a cosine"),
    "model.joint_labels": Key(False, _BOOL,
        "the classifier names the transformation too, in place of the equivariance head"),
    "loss.class": Key(1.0, NOT_NEGATIVE, "the weight of the class loss; 0 turns a term off"),
    "loss.equivariance": Key(0.0, NOT_NEGATIVE, "of naming each copy's transformation"),
    "loss.invariance": Key(0.0, NOT_NEGATIVE, "of the contrastive loss between copies"),
    "loss.euclidean_episode": Key(0.0, NOT_NEGATIVE, "of an episode's nearest prototypes"),
    "loss.cosine_episode": Key(0.0, NOT_NEGATIVE, "of the same by angle"),
    "loss.kl_class": Key(0.0, NOT_NEGATIVE, "of matching the teacher's class logits"),
    "loss.kl_transform": Key(0.0, NOT_NEGATIVE, "of matching its logits of the transformations"),
    "loss.mse_invariant": Key(0.0, NOT_NEGATIVE, "of matching its invariant embedding"),
    "loss.mse_features": Key(0.0, NOT_NEGATIVE, "of matching its features"),
    "invariance.dimensions": Key(64, _COUNT, "of the embedding and the memory bank"),
    "invariance.temperature": Key(1.0, _POSITIVE, "of the contrastive loss"),
    "invariance.negatives": Key(6400, _COUNT, "or as many images as lie outside the batch"),
    "invariance.momentum": Key(0.99, _SHARE, "the share of a bank row that an update keeps"),
    "teacher.kind": Key("none", _NAME, "or `frozen` or `ema`", _METHOD | _TABLE),
    "teacher.temperature": Key(4.0, _POSITIVE, "of both KL terms"),
    "teacher.ramp": Key(False, _BOOL, "moves weight from `loss.class` to `loss.kl_class` by epoch"),
    "teacher.path": Key(str, _PATH, "frozen: a model that replaces generation 0", _PLACE | _TABLE),
    "teacher.generations": Key(1, _whole(1, 100), "frozen: students to train in turn", _TABLE),
    "teacher.decay": Key(0.99, _SHARE, "EMA: the share of itself that the teacher keeps each step"),
    "teacher.scored": Key(True, _BOOL, "EMA: exports the teacher, and not the student", _RESUME),
    "optimizer.name": Key("sgd", _NAME, "or `adamw`, or `muon` with AdamW for all but the kernels"),
    "optimizer.learning_rate": Key(0.05, NOT_NEGATIVE, "the highest rate"),
    "optimizer.momentum": Key(0.9, _BELOW_ONE, "AdamW's β₁ too"),
    "optimizer.nesterov": Key(False, _BOOL, "uses Nesterov's momentum"),
    "optimizer.weight_decay": Key(5e-4, NOT_NEGATIVE,
        "SGD adds it to every gradient; the others shrink the weights by it times the rate"),
    "optimizer.adamw_factor": Key(0.15, NOT_NEGATIVE, "Muon: AdamW's rate, as a share of Muon's"),
    "optimizer.backbone_factor": Key(1.0, NOT_NEGATIVE, "the backbone's share of the rate"),
    "optimizer.schedule": Key("steps", _NAME, "or `cosine` or `linear`"),
    "optimizer.warmup_share": Key(0.0, _BELOW_ONE, "of the run, over which the rate rises from 0"),
    "optimizer.decay_share": Key(0.7, _SOME_SHARE, "linear: of the run, over which it falls to 0"),
    "optimizer.decay_epochs": Key((60,), _each(_COUNT), "steps: the rate falls after each"),
    "optimizer.decay_factor": Key(0.1, _SHARE, "steps: what the rate is then multiplied by"),
    "optimizer.cosine_floor": Key(1e-3, _SHARE, "cosine: the last rate, as a share of the first"),
    "eval.episodes": Key(600, _ANY_COUNT, "0 turns off validation and the test score", _FREE),
    "eval.ways": Key(5, _PROTOCOL, "the classes of an episode", _RESUME | _TABLE),
    "eval.shots": Key((1, 5), _PROTOCOL, "support images of each class", _RESUME),
    "eval.queries": Key(15, _PROTOCOL, "query images of each class", _RESUME),
    "eval.seed": Key(0, _ANY_COUNT, "of the episodes and the support's augmentation", _FREE),
    "eval.support_copies": Key(5, _ANY_COUNT,
        "augmented copies that replace each support image; 0 keeps the image", _RESUME),
    "eval.support_jitter": Key(False, _BOOL, "jitters those copies, as RFS and OSD do", _RESUME),
    "eval.every": Key(5, _ANY_COUNT, "epochs between validations; 0 for none", _FREE),
    "eval.val_images_per_class": Key(100, _LIMIT, "validation uses the first so many", _FREE),
    "eval.untrained": Key(False, _BOOL, "scores the initial weights too", _FREE),
}
# fmt: on


def keys_with(trait: Trait) -> set[str]:
    return {name for name, key in KEYS.items() if trait & key.traits}
