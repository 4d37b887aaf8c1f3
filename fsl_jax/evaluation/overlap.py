"""Which of the scored classes a model has met in training, by their names or their images."""

from collections.abc import Iterable, Sequence

import numpy as np

from fsl_jax.data.split import Split, is_encoded
from fsl_jax.data.store import Store
from fsl_jax.models.model import Model
from fsl_jax.models.origin import IMAGENET, WEB

_IMAGENET_SUBSETS = "mini_imagenet", "tiered_imagenet", "ilsvrc_2012"
# A class's images are in the order of their hashes, so its first ones are the same in every copy.
_RECORDED_PER_CLASS, _COMPARED_PER_CLASS = 1000, 100


def training_hashes(base: Split, pretrained: Iterable[Model | None]) -> np.ndarray | None:
    """The `image_hashes` of a model that learns from `base`, and from a start or a teacher."""
    parts = [each.image_hashes for each in pretrained if each and each.image_hashes is not None]
    if not is_encoded(base.images):
        parts.append(base.first(_RECORDED_PER_CLASS).hashes())
    return np.unique(np.concatenate(parts)) if parts else None


def count_seen(models: Sequence[Model], store: Store, source: str, split: Split) -> int:
    """How many of a split's classes the models are known to have learnt from."""
    names = set().union(*(model.seen for model in models))
    if IMAGENET in names and source in _IMAGENET_SUBSETS:
        return len(split.classes)
    seen = np.array([name in names for name in split.classes])
    learnt = [hashes for model in models if (hashes := _hashes(model, store)) is not None]
    if learnt and not seen.all() and not is_encoded(split.images):
        sample = split if store.own else split.first(_COMPARED_PER_CLASS)
        found = np.isin(sample.hashes(), np.concatenate(learnt))
        shared = np.bincount(sample.labels, found, len(seen))
        # The benchmarks hold a few images twice, so over a tenth of a class must match there.
        seen |= shared > (0 if store.own else sample.counts / 10)
    return int(seen.sum())


def overlap_is_known(models: Sequence[Model], store: Store, source: str) -> bool:
    """Whether `count_seen` finds every class that the models have met.

    The class names of ImageNet, or of another benchmark, say nothing about those of other data.
    """
    if any(IMAGENET in model.seen for model in models):
        return source in _IMAGENET_SUBSETS
    if any(WEB in model.seen for model in models):
        return False
    # Without a record of its images, a model's classes may be here under any names.
    unknown = ("imported" in model.origin or _hashes(model, store) is None for model in models)
    return not (store.own and any(unknown))


def _hashes(model: Model, store: Store) -> np.ndarray | None:
    """The hashes of a model's training images: its own record, or else the store's images."""
    origin = model.origin
    if model.image_hashes is not None or origin["data"]["fingerprint"] != store.fingerprint:
        return model.image_hashes
    learnt = [split for name in origin["splits"] if (split := store.splits.get(name))]
    same_division = {name for split in learnt for name in split.classes} == set(model.classes)
    if store.own and same_division:
        return np.concatenate([split.hashes() for split in learnt])
    return None
