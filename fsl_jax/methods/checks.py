"""Refuses a config whose parts do not fit each other, the devices, or a given teacher."""

import jax
from ml_collections import ConfigDict

from fsl_jax import devices
from fsl_jax.config import check_values
from fsl_jax.errors import InputError, choose, some
from fsl_jax.methods.optimizers import OPTIMIZERS
from fsl_jax.methods.schedules import SCHEDULES
from fsl_jax.methods.terms import TEACHER_TERMS, TERMS
from fsl_jax.methods.views.sets import view_set
from fsl_jax.methods.views.transforms import TransformSet
from fsl_jax.models.model import Model
from fsl_jax.models.network import BACKBONES, Architecture

# The terms that distil a head: the term that trains that head, and the field that sizes it.
_HEADS = {
    "kl_transform": ("equivariance", "transforms"),
    "mse_invariant": ("invariance", "invariant_dimensions"),
}


def check_config(config: ConfigDict) -> None:
    """Every check that needs no data, so that no mistake waits for a download."""
    check_values(config)
    devices.compute_dtype(config.dtype)
    choose("backbone", config.model.backbone, BACKBONES)
    choose("schedule", config.optimizer.schedule, SCHEDULES)
    choose("optimiser", config.optimizer.name, OPTIMIZERS)
    for term in config.loss:
        choose("loss term", term, TERMS)
    if view_set(config).labels < 2 and config.loss.equivariance:
        raise InputError(
            f"the equivariance loss needs transformations to tell apart, but the view set "
            f"'{config.views}' has none. Set config.views=m16, or config.loss.equivariance=0."
        )
    if config.data.resized_crop and config.data.name != "meta_dataset":
        raise InputError("config.data.resized_crop needs whole images: only meta_dataset has them.")
    _check_cutmix(config)
    _check_distillation(config)
    count = jax.device_count()
    if config.batch_size % count:
        raise InputError(
            f"config.batch_size is {config.batch_size}, which the {count} devices do not divide. "
            f"Choose a multiple of {count}."
        )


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
    terms = [term for term in TEACHER_TERMS if config.loss[term]]
    if teacher.kind == "none" and terms:
        raise InputError(f"config.loss.{terms[0]} needs a teacher. Set config.teacher.kind.")
    if teacher.kind == "frozen" and not terms:
        raise InputError(f"the teacher is not used: {', '.join(TEACHER_TERMS)} all have weight 0.")
    if teacher.kind != "frozen" and (teacher.path or teacher.generations > 1):
        key = "path" if teacher.path else "generations"
        raise InputError(
            f"config.teacher.{key} is for a frozen teacher, as in rfs_distill and ier_distill."
        )
    if teacher.ramp and not config.loss.kl_class:
        raise InputError("config.teacher.ramp raises config.loss.kl_class, but that is off.")
    for term, (head, _) in _HEADS.items():
        if config.loss[term] and not config.loss[head]:
            raise InputError(
                f"config.loss.{term} distils the {head} head, which config.loss.{head}=0 "
                f"leaves out. Set config.loss.{term}=0 too."
            )


def check_teacher(
    teacher: Model, config: ConfigDict, student: Architecture, classes: tuple[str, ...], size: int
) -> None:
    """Refuses a teacher whose outputs do not mean what the student's do. Its backbone is free."""

    def refuse(reason: str) -> InputError:
        return InputError(f"the teacher {config.teacher.path} has {reason}.")

    if config.loss.kl_class and teacher.classes != classes:
        lacks, adds = set(classes) - set(teacher.classes), set(teacher.classes) - set(classes)
        parts = [
            f"{verb} {some(names)}" for verb, names in (("lacks", lacks), ("adds", adds)) if names
        ]
        raise refuse(f"other classes: it {', and '.join(parts) or 'orders them differently'}")
    imported = "imported" in teacher.origin  # It was never meant for just these images.
    if teacher.preprocessing.image_size != size and not imported:
        raise refuse(f"{teacher.preprocessing.image_size} px input, but the images have {size} px")
    theirs = teacher.network.architecture
    heads = [(head, field) for term, (head, field) in _HEADS.items() if config.loss[term]]
    if absent := [head for head, field in heads if not getattr(theirs, field)]:
        raise refuse(f"no {' or '.join(absent)} head to distil")
    # Every set holds the standard view, so every teacher knows that one.
    if config.views not in ("standard", teacher.origin["views"]) and (heads or not imported):
        raise refuse(f"other transformations: {teacher.origin['views']}, not {config.views}")
    for head, field in heads:
        if (has := getattr(theirs, field)) != (needs := getattr(student, field)):
            raise refuse(f"another {head} head: {has} outputs, not {needs}")
    if config.loss.mse_features and theirs.widths[-1] != student.widths[-1]:
        raise refuse(
            f"{theirs.widths[-1]} features, not {student.widths[-1]}. "
            "Match config.model.widths, or set config.loss.mse_features=0"
        )
