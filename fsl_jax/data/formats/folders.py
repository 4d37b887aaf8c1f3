"""The user's own images: a folder per class, or `train`, `val` and `test` folders of those."""

import unicodedata
from collections.abc import Collection
from pathlib import Path

from fsl_jax.data.formats import split_named, words_in
from fsl_jax.data.formats.pictures import Picture, in_folder
from fsl_jax.data.formats.tree import Tree
from fsl_jax.errors import InputError, some

Places = dict[Path, tuple[str, ...]]  # The names that lead to each folder that holds images.

_FEW_SHOT_SPLITS = {"base": "train", "novel": "test"}
# Words that make a name look like a split's. They are grounds for a refusal, never for a split.
_TRAIN = {"train", "training"}
_TRAIN_WORDS = _TRAIN | {"background", "support"}
_OTHER_WORDS = {"val", "valid", "validation", "test", "testing", "eval", "evaluation"}
_OTHER_WORDS |= {"dev", "holdout", "query", "pred"}
_FILLERS = {"data", "dataset", "set", "split", "images", "image", "imgs", "img", "photos"}
_DEPTH = "--class_depth={0} (config.data.class_depth)"


def list_pictures(tree: Tree, root: Path, depth: int | None) -> tuple[list[Picture], list[str]]:
    """The images of the classes, which `depth` levels of folders name, and notes for the user."""
    filled = {folder for folder, names in tree.items() if in_folder(folder, names, None, "")}
    if not filled - {root}:
        raise InputError(f"{root} has no images in folders. {remedy(root)}")
    places = _unwrapped({folder: folder.relative_to(root).parts for folder in filled - {root}})
    splits = _find_splits(places)
    if not splits and depth != 1:
        _refuse_unclear_splits(places, root)

    inner = {top: _within(top, places) for top in splits}

    pictures, left_out, merged = [], [], set()
    for folder, names in tree.items():
        split, place = None, places.get(folder, ())
        if splits and place:
            split = splits.get(place[0])
            place = inner[place[0]][folder] if split else ()
        own = in_folder(folder, names, split, "/".join(place[: depth or 1])) if place else []
        if len(place) > (depth or 1):
            merged.add(unicodedata.normalize("NFC", "/".join(place[: (depth or 1) + 1])))
        pictures += own
        left_out += [folder / name for name in set(names) - {picture.name for picture in own}]
    homes = {parent for folder in filled for parent in (folder, *folder.parents)}
    left_out += [folder for folder, names in tree.items() if not names and folder not in homes]
    if not pictures:
        raise InputError(f"{root} has splits without folders for classes. {remedy(root)}")
    notes = []
    if merged:
        notes.append(
            f"Subfolders were merged into the class above them: {some(merged)}. To make each of "
            f"these {len(merged):,} a class, give {_DEPTH.format((depth or 1) + 1)}."
        )
    if left_out:
        names = [str(path.relative_to(root)) for path in left_out]
        notes.append(f"Left out of {root}, as not images of a class: {some(names)}")
    return pictures, notes


def remedy(root: Path) -> str:
    """How to label the images of a folder that has no classes."""
    found = (path for pattern in ("*", "*/*") for path in root.glob(pattern + ".[cCtT][sS][vV]"))
    if lists := [str(path) for path in found if not path.name.startswith(".")]:
        return f"If its labels are in {some(lists)}, give that file in place of the folder."
    return (
        "Give it a folder for each class, as in cats/1.jpg and dogs/1.jpg, "
        "or give a CSV file with the columns image and label."
    )


def _unwrapped(places: Places) -> Places:
    """Unpacking an archive often leaves a folder that only holds the real one."""
    while len(tops := {place[0] for place in places.values()}) == 1 and not split_named(*tops):
        if min(map(len, places.values())) == 1:
            break
        places = {folder: place[1:] for folder, place in places.items()}
    return places


def _within(split: str, places: Places) -> Places:
    """The places below a split's folder, past an only child such as train/train or train/images."""
    inner = {folder: place[1:] for folder, place in places.items() if place[0] == split}
    wrappers = {split.lower(), *_FILLERS}
    while len(tops := {place[0] for place in inner.values() if place}) == 1:
        if min(tops).lower() not in wrappers or max(map(len, inner.values())) == 1:
            break
        inner = {folder: place[1:] for folder, place in inner.items()}
    return inner


def _find_splits(places: Places) -> dict[str, str]:
    """The split of each top folder that has exactly a split's name, unless those are classes."""
    tops = {place[0] for place in places.values()}
    nested = {place[0] for place in places.values() if len(place) > 1}
    named = {top: split_named(top) or _FEW_SHOT_SPLITS.get(top.lower()) for top in nested}
    splits = {top: split for top, split in named.items() if split}
    # One such name may be a class, as "train" is among vehicles. It is a split if the rest is
    # only unlabelled splits and its own companions, such as train_masks.
    stems = {top.lower() for top in splits}
    anywhere = stems & _TRAIN  # "not valid" is no companion of "valid".
    companions = {
        top
        for top in tops
        if split_named(top) or stems & set(words_in(top)[:1]) or anywhere & set(words_in(top))
    }
    return splits if len(set(splits.values())) > 1 or companions == tops else {}


def _refuse_unclear_splits(places: Places, root: Path) -> None:
    """Names such as seg_train and eval, or a flat train and test, must not become classes."""
    tops = {place[0] for place in places.values()}
    nested = {place[0] for place in places.values() if len(place) > 1}
    suspects = _like_splits(tops)
    for top in nested:
        # A train folder of classes, beside one other folder, a flat one, or a test folder.
        others, words = tops - {top}, set(words_in(top)) - _FILLERS
        held_out = any(_OTHER_WORDS & set(words_in(other)) for other in others)
        alone = words <= _TRAIN and (len(others) == 1 or others - nested)
        if words & _TRAIN and (held_out or alone):
            suspects = tops
    if 2 * len(suspects) < len(tops) or len(suspects) < 2:
        return
    advice = "Rename them to train, val and test, or give the one that holds the classes."
    raise InputError(
        f"the folders {some(suspects)} in {root} look like splits, not classes. "
        f"{advice if suspects & nested else remedy(root)} "
        f"If they are the classes, give {_DEPTH.format(1)}."
    )


def _like_splits(tops: Collection[str]) -> set[str]:
    """Names with a split's word, if two differ in little else: "positive test" and "negative
    test" are classes, and so are "valid" and "invalid"."""
    marks = _TRAIN_WORDS | _OTHER_WORDS
    words = {top: own for top in tops if marks & (own := set(words_in(top)))}
    rests = {top: own - marks - _FILLERS for top, own in words.items()}
    related = any(
        words[one] & marks != words[other] & marks
        and rests[one] == rests[other]
        and (words[one] & _TRAIN_WORDS or (split_named(one) and split_named(other)))
        for one in words
        for other in words
    )
    companions = len(words) == len(tops) and any(split_named(top) == "train" for top in tops)
    return set(words) if related or companions else set()
