"""`classify`: from labelled photos, or a saved classifier, to a table, a page and folders."""

import collections
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fsl_jax import files, outputs
from fsl_jax.apps.classify import review, saving, sorting
from fsl_jax.apps.classify.embed import Summary
from fsl_jax.apps.classify.estimator import FewShotClassifier, check_reject
from fsl_jax.apps.classify.predictions import Predictions, confusions, write_table
from fsl_jax.apps.classify.reading import Embedder, list_images
from fsl_jax.apps.classify.support import Support, list_support
from fsl_jax.data.labels import describe_classes, list_labelled
from fsl_jax.data.reading import say
from fsl_jax.errors import InputError
from fsl_jax.evaluation.encoder import Models

_AFTER_SAVING = {"reject", "cache"}  # The settings that a saved classifier can still be given.


class Classified(Summary):
    """`rejected` counts the strangers without a label. `confusions` is None without a truth, and
    else has, for each true label, how often each answer was given."""

    rejected: int
    confusions: dict[str, dict[str | None, int]] | None


def classify(
    model: Models | None = None,
    support: files.PathLike | Sequence[files.PathLike] | None = None,
    images: files.PathLike | None = None,
    output: files.PathLike | None = None,
    *,
    sheet: files.PathLike | None = None,
    save: files.PathLike | None = None,
    saved: files.PathLike | None = None,
    truth: files.PathLike | None = None,
    sort_into: files.PathLike | None = None,
    link: bool = False,
    class_depth: int | None = None,
    **settings: Any,
) -> Classified:
    """Names the class of every image, in a CSV file. An earlier one is kept beside it.

    Args:
        support: a folder with a folder of images for each class, a CSV file of labels, or several.
        images: a folder or a file. One that cannot be read gets a row with an `error`.
        sheet: an HTML file in which to review and correct the predictions.
        save: a new folder for the classifier.
        saved: such a folder, in place of `model`. A `support` then adds to it.
        truth: the images' true labels, as a folder or a CSV file, to count the confusions with.
        sort_into: a new folder, into which the images are copied by class, or linked with `link`.
        class_depth: the levels of folders that name a class: 2 for alphabet/character.
        settings: the other arguments of `FewShotClassifier`.
    """
    if images is None or output is None:
        raise InputError("give the `images` to classify, and an `output` for their labels.")
    given = [support] if isinstance(support, str | os.PathLike) else support or []
    sources, folder = [files.local_path(each) for each in given], files.local_path(images)
    _check_choices(model, sources, saved, settings)
    if link and not sort_into:
        raise InputError("`link` needs a folder to `sort_into`.")
    paths = list_images(folder)
    labelled = list_support(sources, folder, class_depth, adds=bool(saved))
    true_labels = _read_truth(files.local_path(truth), paths, class_depth) if truth else None
    table = outputs.checked(output, ".csv", *sources, *[truth] if truth else [])
    page = outputs.checked(sheet, ".html") if sheet else None
    if save and sort_into:
        one, other = (Path(each).expanduser().resolve() for each in (save, sort_into))
        if one.is_relative_to(other) or other.is_relative_to(one):
            raise InputError("`save` and `sort_into` need two folders, neither inside the other.")
    if save:
        saving.check_folder(files.any_path(save))
    if sort_into:
        sorting.check_folder(files.local_path(sort_into), [folder, *sources])

    classifier = FewShotClassifier.load(saved) if saved else FewShotClassifier(model)
    classifier.set_params(**settings)
    if labels := [each.label for each in labelled.pictures]:
        classifier.partial_fit(labelled.pictures, labels)
        say([describe_classes(collections.Counter(labels), ", ".join(map(str, sources)))])
    predictions = _predict(classifier, paths, labelled)

    if save:  # It comes first, since the other outputs may lie in its folder.
        classifier.save(save)
    write_table(table, predictions)
    if page:
        options = classifier.learner_, classifier.reject, classifier.cache
        outputs.write(page, review.render(page, predictions, labelled, *options))
    if sort_into:
        answers = zip(predictions.paths, predictions.labels, strict=True)
        sorting.sort_into(files.local_path(sort_into), answers, link=link)
    summary = Classified(len(paths), len(paths) - len(predictions.paths), classifier)
    summary.rejected = predictions.labels.count(None)
    summary.confusions = confusions(predictions, true_labels) if true_labels else None
    return summary


def _check_choices(model: Any, sources: list[Path], saved: Any, settings: dict[str, Any]) -> None:
    check_reject(settings.get("reject", 0))
    if not saved and not sources:
        raise InputError("give labelled images as the `support`, or a `saved` classifier.")
    choices = {"model": model} | settings
    fixed = [name for name, x in choices.items() if x is not None and name not in _AFTER_SAVING]
    if saved and fixed:
        raise InputError(f"a `saved` classifier has its own `{fixed[0]}`. Give one or the other.")


def _read_truth(source: Path, paths: list[str], class_depth: int | None) -> dict[str, str]:
    pictures = list_labelled(source, class_depth=class_depth, one_class=True)
    labels = Support(pictures, []).labels_by_file()
    if labels.keys().isdisjoint(map(os.path.realpath, paths)):
        raise InputError(f"the `truth` {source} labels none of the files in `images`.")
    return labels


def _predict(classifier: FewShotClassifier, paths: list[str], support: Support) -> Predictions:
    embedder = Embedder(classifier.encoder_, cache=classifier.cache)
    chunks = list(embedder.chunks(paths))
    errors = dict(zip(paths, (error for each in chunks for error in each.errors), strict=True))
    read = [path for path, error in errors.items() if not error]
    features = np.concatenate([each.features for each in chunks])
    answers, classes = classifier.learner_(features), list(map(str, classifier.classes_.tolist()))
    # The user's own label for a file is its answer.
    known = support.labels_by_file()
    given = [known.get(os.path.realpath(path)) for path in read]
    for row, label in enumerate(given):
        if label:
            answers.probabilities[row], answers.novelty[row] = np.equal(classes, label), 0
    labels = [None if label is None else str(label) for label in classifier.labels_of(answers)]
    in_support = np.array(given, bool), np.isin(embedder.hashes, classifier.hashes_)
    return Predictions(classes, errors, read, features, *answers, labels, *in_support)
