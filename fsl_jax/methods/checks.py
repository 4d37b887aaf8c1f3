"""Refuses a config whose parts do not fit each other, the devices, or a given teacher."""

from ml_collections import ConfigDict

from fsl_jax import devices
from fsl_jax.config import check_values
from fsl_jax.errors import InputError, choose, some
from fsl_jax.methods.from_config import make_method, make_terms
from fsl_jax.methods.teachers import EmaTeacher
from fsl_jax.methods.views.sets import view_set
from fsl_jax.methods.views.transforms import TransformSet
from fsl_jax.models.model import Model
from fsl_jax.models.network import Network

# For each term that distils one of IER's heads, the term that brings that head.
_HEADS = {"kl_transform": "equivariance", "mse_invariant": "invariance"}


def check_config(config: ConfigDict) -> None:
    """Every check that needs no data, so that no mistake waits for a download."""
    check_values(config)
    devices.compute_dtype(config.dtype)
    if view_set(config).labels < 2 and config.loss.equivariance:
        raise InputError(
            f"the equivariance loss needs transformations to tell apart, but the view set "
            f"'{config.views}' has none. Set config.views=m16, or config.loss.equivariance=0."
        )
    if config.data.resized_crop and config.data.name != "meta_dataset":
        raise InputError("config.data.resized_crop needs whole images: only meta_dataset has them.")
    on_episodes = config.loss.euclidean_episode or config.loss.cosine_episode
    if on_episodes and (config.sampler == "shuffled" or config.cutmix.share):
        raise InputError("a loss on episodes needs config.sampler=episodes, and no CutMix.")
    if config.pretrain.epochs and config.teacher.kind != "none":
        raise InputError("config.pretrain.epochs cannot be combined with a teacher.")
    _check_cutmix(config)
    _check_distillation(config)
    # Building the pieces refuses unknown names. Any teacher and any length of epoch serve for that.
    method = make_method(config, steps_per_epoch=1, frozen=EmaTeacher(1.0))
    if method.sampler.batch_size != config.batch_size:
        raise InputError(f"the sampler '{config.sampler}' must draw config.batch_size images.")
    devices.check_batch_size(config.batch_size)


def _check_cutmix(config: ConfigDict) -> None:
    views = view_set(config)
    if config.cutmix.share and config.loss.equivariance and not isinstance(views, TransformSet):
        raise InputError(
            f"the {'sample of the ' if config.sampling.copies else ''}view set '{config.views}' "
            "draws a label for each image, which CutMix would make wrong. "
            "Set config.cutmix.share=0."
        )
    if config.cutmix.share and config.loss.equivariance and config.model.joint_labels:
        raise InputError(
            "config.model.joint_labels needs one class for each copy, and CutMix gives it two. "
            "Turn one of the two off."
        )
    if config.cutmix.share and config.loss.invariance and views.copies == 1:
        raise InputError(
            "CutMix leaves the invariance loss's reference whole, and that is the only view. "
            "Choose config.views with more copies, or turn one of the two off."
        )


def _check_distillation(config: ConfigDict) -> None:
    teacher = config.teacher
    choose("kind of teacher", teacher.kind, dict.fromkeys(("none", "frozen", "ema")))
    terms = [name for name, term in make_terms(config).items() if term.needs_teacher]
    if teacher.kind == "none" and terms:
        raise InputError(f"config.loss.{terms[0]} needs a teacher. Set config.teacher.kind.")
    if teacher.kind == "frozen" and not terms:
        raise InputError("the teacher is not used: every term that needs it has weight 0.")
    if teacher.kind != "frozen" and (teacher.path or teacher.generations > 1):
        key = "path" if teacher.path else "generations"
        raise InputError(
            f"config.teacher.{key} is for a frozen teacher, as in rfs_distill and ier_distill."
        )
    if teacher.ramp and not config.loss.kl_class:
        raise InputError("config.teacher.ramp raises config.loss.kl_class, but that is off.")
    for term, head in _HEADS.items():
        if config.loss[term] and not config.loss[head]:
            raise InputError(
                f"config.loss.{term} distils the {head} head, which config.loss.{head}=0 "
                f"leaves out. Set config.loss.{term}=0 too."
            )


def check_teacher(
    teacher: Model, config: ConfigDict, student: Network, classes: tuple[str, ...], size: int
) -> None:
    """Refuses a teacher whose outputs do not mean what the student's do. Its backbone is free."""

    def refuse(reason: str) -> InputError:
        return InputError(f"the teacher {config.teacher.path} has {reason}.")

    if config.loss.kl_class and not teacher.has_classifier:
        raise refuse("no trained classifier to distil")
    if config.loss.kl_class and teacher.classes != classes:
        lacks, adds = set(classes) - set(teacher.classes), set(teacher.classes) - set(classes)
        parts = [
            f"{verb} {some(names)}" for verb, names in (("lacks", lacks), ("adds", adds)) if names
        ]
        raise refuse(f"other classes: it {', and '.join(parts) or 'orders them differently'}")
    imported = "imported" in teacher.origin  # Its input is resized to the size it needs.
    if teacher.preprocessing.image_size != size and not imported:
        raise refuse(f"{teacher.preprocessing.image_size} px input, but the images have {size} px")
    heads = [head for term, head in _HEADS.items() if config.loss[term]]
    if absent := [head for head in heads if not _outputs(teacher.network, head)]:
        raise refuse(f"no {' or '.join(absent)} head to distil")
    # Every set holds the standard view, so every teacher knows that one.
    if config.views not in ("standard", teacher.origin["views"]) and (heads or not imported):
        raise refuse(f"other transformations: {teacher.origin['views']}, not {config.views}")
    for head in heads:
        if (has := _outputs(teacher.network, head)) != (needs := _outputs(student, head)):
            raise refuse(f"another {head} head: {has} outputs, not {needs}")
    if config.loss.mse_features:
        has, needs = teacher.feature_width, student.shapes(size)[0]["features"].shape[-1]
        if has != needs:
            raise refuse(
                f"{has} features, not {needs}. "
                "Match config.model.widths, or set config.loss.mse_features=0"
            )


def _outputs(network: Network, head: str) -> int:
    """The width of one of IER's heads, or 0. A joint classifier stands in for the first."""
    if spec := network.heads.get(f"{head}_head"):
        return spec.outputs
    classifier = network.heads.get("classifier")
    return classifier.transforms if classifier and head == "equivariance" else 0
