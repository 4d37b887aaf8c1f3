"""The user's labels as a CSV file, in the ways that spreadsheets save one."""

import collections
import csv
import functools
import io
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fsl_jax.data.decoding import SUFFIXES
from fsl_jax.data.formats import split_named, words_in
from fsl_jax.data.formats.pictures import LabelledImage
from fsl_jax.data.formats.tree import find, walk
from fsl_jax.errors import InputError, log, some

CSV_SUFFIXES = ".csv", ".tsv", ".txt"
MAX_BYTES = 500_000_000
_SEPARATORS = ",;\t|"
_HEADER = "image", "label"
MISSING = {"", "nan", "NaN", "NA", "<NA>", "N/A", "#N/A", "NULL"}  # From pandas, R, Excel or SQL.
_PROBED = 50  # The header and the column of images are looked for in this many rows.
_ADVICE = "Give it the columns image and label, with paths relative to the file."

Row = tuple[int, list[str]]  # A row's line number in the file, and its cells.


class _Table(NamedTuple):
    rows: list[Row]  # The rows below the header.
    image_column: int
    label_column: int
    skipped: Sequence[Row] = ()  # The rows above them, if the header had to be guessed.


def list_pictures(path: Path) -> list[LabelledImage]:
    """The images that a file labels. It tells the user which rows it leaves out."""
    images = _ImageFinder(path)
    rows, image_column, label_column, skipped = _read_table(path, images)
    labelled: dict[str, tuple[int, str, Path]] = {}
    problems, unlabelled = [], []
    for line, cells in rows:
        name, label = (_cell(cells, column) for column in (image_column, label_column))
        label = unicodedata.normalize("NFC", label)
        if "\n" in name + label:
            problems.append(f"line {line}: a cell runs over several lines. Is a quote unclosed?")
        elif label in MISSING and not (label and cells[label_column] == f"'{label}"):
            unlabelled += [f"{name} (line {line})"] if name else []
        elif len(found := images.find(name)) != 1:
            several = f"could be any of {some(map(str, found))}. Write its folder and suffix too"
            problem = several if found else f"is no image in {path.parent}"
            problems.append(f"line {line}: '{name}' {problem}.")
        else:
            first, other, _ = labelled.setdefault(_place(found[0]), (line, label, found[0]))
            if other != label:
                conflict = f"is labelled '{label}', but '{other}' in line {first}"
                problems.append(f"line {line}: '{name}' {conflict}. Keep one.")
    if problems:
        if len(problems) > _PROBED:
            problems[_PROBED:] = [f"{len(problems) - _PROBED:,} more lines are wrong."]
        separator = "\n  " if len(problems) > 1 else " "
        raise InputError(separator.join([f"in {path},", *problems]))
    if not labelled:
        raise InputError(f"{path} labels no images. {_ADVICE}")
    if unlabelled:
        log.info(f"Left out of {path}, for want of a label: {some(unlabelled)}")
    if skipped:
        headings = (f"line {line} ({', '.join(cells)})" for line, cells in skipped)
        log.info(f"Taken for headings in {path}: {some(headings)}")
    return [
        LabelledImage(None, label, str(file.parent), file.name)
        for _, label, file in sorted(labelled.values(), key=lambda each: each[2])
    ]


def _place(file: Path) -> str:
    """The same for every spelling of a file's path. Two links to one image stay two files."""
    return f"{os.path.realpath(file.parent)}/{file.name}"


def as_text(cell: str) -> str:
    """Escapes a cell for writing, because a spreadsheet runs one that starts like a formula."""
    risky = cell.startswith(("\t", "\r", "\n")) or cell.lstrip().startswith(tuple("=+-@"))
    return f"'{cell}" if risky else cell


def _cell(cells: list[str], column: int) -> str:
    """A cell's text, without the quote that `as_text` or the review page put before it."""
    cell = cells[column] if column < len(cells) else ""
    escaped = as_text(cell[1:]) == cell or (cell[:1] == "'" and cell[1:] in MISSING)
    return cell[1:] if escaped else cell


class _ImageFinder:
    """Finds the files that a CSV file names."""

    def __init__(self, table: Path):
        self._folder, self._words = table.parent, set(words_in(table.stem))
        # These words of the file's name choose among folders that have images of the same name.
        # A split's name outweighs other words, and a plain labels.csv is for the training images.
        splits = {word for word in self._words if split_named(word)}
        self._words = splits or self._words | ({"train"} if self._words == {"labels"} else set())

    def find(self, name: str) -> list[Path]:
        """The file at this path, or else all below the CSV file's folder with this name or id."""
        given = PurePosixPath(name.replace("\\", "/"))
        exact = self._folder / given
        # A name that was made on macOS keeps its way of encoding accents on other systems.
        spellings = (unicodedata.normalize(form, str(given)) for form in ("NFC", "NFD"))
        for path in exact, *map(self._folder.joinpath, spellings):
            if os.path.isfile(path):  # noqa: PTH113 (a cell may be too long)
                return [path]
        # pandas writes a whole number as 7.0 once its column has a gap.
        plain = re.sub(r"^(\d+)\.0$", r"\1", _folded(given.name))
        found = self._by_name.get(_folded(given.name)) or self._by_name.get(plain, [])
        folder = _folded(str(exact.parent))
        there = [path for path in found if _folded(str(path.parent)) == folder]
        if there or len(given.parts) > 1:
            return there
        # train.csv means the files in train/, although those in test/ have the same ids.
        inside = {path: str(path.parent.relative_to(self._folder)) for path in found}
        return [path for path in found if self._words & set(words_in(inside[path]))] or found

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        paths = collections.defaultdict(list)
        for path in find(walk(self._folder), *SUFFIXES):
            paths[_folded(path.name)].append(path)
            paths[_folded(path.stem)].append(path)
        return paths


def _folded(name: str) -> str:
    """Windows and macOS ignore letter case in paths, and macOS encodes accents differently."""
    return unicodedata.normalize("NFC", name).casefold()


def _read_table(path: Path, images: _ImageFinder) -> _Table:
    text = _read_text(path)
    readings = [_parse_rows(path, text, separator) for separator in _SEPARATORS]
    for rows in readings:
        for place, (_, cells) in enumerate(rows[:_PROBED]):
            if set(_HEADER) <= set(names := [cell.lower() for cell in cells]):
                _check_shape(path, names, rows[place + 1 :])
                return _Table(rows[place + 1 :], names.index("image"), names.index("label"))
    for rows in readings:
        if table := _infer_columns(rows, images):
            return table
    raise InputError(
        f"{path} has no header with image and label, nor two columns of which just one names "
        f"images in {path.parent}. {_ADVICE}"
    )


def _read_text(path: Path) -> str:
    if path.suffix.lower() not in CSV_SUFFIXES:
        raise InputError(f"{path} is neither a folder nor a CSV file. Save a spreadsheet as CSV.")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} has over {MAX_BYTES:,} bytes, too many for a list of labels.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not in UTF-8. Save it as 'CSV UTF-8'.") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error


def _parse_rows(path: Path, text: str, separator: str) -> list[Row]:
    """The rows that are not empty."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"cannot read line {reader.line_num} of {path}: {error}.") from error
    return [(line, cells) for line, cells in rows if any(cells)]


def _check_shape(path: Path, header: list[str], rows: list[Row]) -> None:
    if twice := [name for name in _HEADER if header.count(name) > 1]:
        raise InputError(f"{path} has several columns called {twice[0]}. Keep one.")
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"line {line} of {path} has more cells than the header. "
                "Put a cell that holds the separator in double quotes."
            )


def _infer_columns(rows: list[Row], images: _ImageFinder) -> _Table | None:
    """Finds the columns of a file that has other headings than ours, or none.

    The column that names the most files holds the images. The labels are in the column that is
    called label, or else in the only other one.
    """
    top = [cells for _, cells in rows[:_PROBED] if sum(map(bool, cells)) > 1]
    if not top:
        return None
    headed_label = {n for cells in top for n, cell in enumerate(cells) if cell.lower() == "label"}
    unheaded = set() if top[0][0] else {0}  # pandas writes its index in a column like that.
    hits = {
        column: sum(bool(images.find(cell)) for cell in {_cell(cells, column) for cells in top})
        for column in sorted(set(range(max(map(len, top)))) - headed_label - unheaded)
    }
    if not any(hits.values()):
        return None
    image, *rivals = (column for column in hits if hits[column] == max(hits.values()))

    def names_a_file(cells: list[str]) -> bool:
        name = _cell(cells, image)
        like_an_id = name.isdigit() and sum(map(bool, cells)) > 1  # Alone, it may be a year.
        return name.lower().endswith(SUFFIXES) or like_an_id or bool(images.find(name))

    start = next(n for n, (_, cells) in enumerate(rows) if names_a_file(cells))
    filled = {n for _, cells in rows[start:] for n, cell in enumerate(cells) if cell}
    others = headed_label or filled - {image} - unheaded
    if len(others) != 1 or (headed_label and rivals):
        return None
    # A row with one of the labels is no heading, even though its file is missing.
    labels = {_cell(cells, min(others)) for _, cells in rows[start:]} - {""}
    while start and _cell(rows[start - 1][1], min(others)) in labels:
        start -= 1
    return _Table(rows[start:], image, min(others), rows[:start])
