"""The user's folders, and sets of TensorFlow Datasets."""

import json
import shutil
import sys
import unicodedata

import fabricate
import numpy as np
import pytest
from fabricate import encode, save
from PIL import Image

import fsl_jax
from fsl_jax.cli.main import main
from fsl_jax.data.datasets import open_data
from fsl_jax.data.user_data import divide

pytestmark = pytest.mark.usefixtures("quick_compiler", "accelerator_conv")

TINY = {"model.widths": (4, 4, 4, 4), "batch_size": 8, "max_steps": 2, "data.image_size": 16}
TINY |= {"eval.episodes": 3, "eval.shots": (1,), "eval.queries": 2}
NAMES = ["train", "café au lait", "猫", "=1+1", *(f"kind {n}" for n in range(12))]


def colour(name, number):
    return np.uint8([NAMES.index(name), number, 200])


def write_classes(folder, names=NAMES, per_class=3):
    for name in names:
        for n in range(per_class):
            image = np.tile(colour(name, n), (10 + 9 * n, 25, 1))
            save(folder / name / f"фото {n}.png", encode(image))
    return folder


def assert_holds(split, names, per_class=3):
    assert split.classes == tuple(sorted(names))
    for name, images in zip(split.classes, np.split(split.images[:], len(names)), strict=True):
        assert (images == images[:, :1, :1]).all()
        expected = [colour(name, number).tolist() for number in range(per_class)]
        assert sorted(images[:, 0, 0].tolist()) == expected


def test_a_flat_folder_is_divided_by_class_and_by_seed(tmp_path):
    root, tests = write_classes(tmp_path / "photos"), set()
    for seed in (0, 1, 0):
        store = open_data(root, None, size=20, split_seed=seed)
        splits = [store.split(name) for name in ("train", "val", "test")]
        assert sorted(name for split in splits for name in split.classes) == sorted(NAMES)
        assert [split.images.shape for split in splits] == [(n, 20, 20, 3) for n in (18, 15, 15)]
        for split in splits:
            assert_holds(split, split.classes)
        tests.add(splits[2].classes)
    assert len(tests) == 2


@pytest.mark.parametrize(
    ("count", "sizes"),
    [(100, [64, 16, 20]), (15, [5, 5, 5]), (14, [9, 0, 5]), (10, [5, 0, 5]), (7, [4, 0, 3])],
)
def test_shares(count, sizes):
    shares = divide([str(n) for n in range(count)], seed=3)
    assert list(map(len, shares.values())) == sizes
    assert len(set.union(*shares.values())) == count


def test_clutter_and_the_way_of_saving_change_nothing(tmp_path, capsys):
    clean = open_data(write_classes(tmp_path / "clean"), None)
    root = write_classes(tmp_path / "unzipped" / "photos")
    litter = ".DS_Store", "猫/._0.png", "猫/Thumbs.db", "__MACOSX/猫/0.png", "猫/notes.txt"
    for name in (*litter, ".ipynb_checkpoints/a.png", "猫/.ipynb_checkpoints/a.png", "cover.png"):
        save(root / name, b"junk")
    (root / "猫" / "again").symlink_to(root)
    (root / "empty").mkdir()
    (root / "café au lait").rename(root / unicodedata.normalize("NFD", "café au lait"))
    one, other, _ = sorted((root / "kind 0").iterdir())
    Image.open(one).convert("RGBA").save(one.with_suffix(".TIFF"))
    one.unlink()
    save(root / "kind 0" / "day 2" / "x.PNG", other.read_bytes())
    other.unlink()
    assert open_data(root, None).fingerprint == clean.fingerprint
    assert capsys.readouterr().err.strip().endswith("a class: cover.png, empty, 猫/notes.txt")
    (root / "cover.png").unlink()
    assert open_data(root.parent, None).fingerprint == clean.fingerprint


def test_split_folders_are_kept(tmp_path):
    shares = {"train": NAMES[:3], "val": NAMES[3:5], "test": NAMES[5:9]}
    for folder, names in zip(("Train", "validation", "novel"), shares.values(), strict=True):
        write_classes(tmp_path / "photos" / folder, names)
    store = open_data(tmp_path / "photos", None)
    assert list(store.splits) == list(shares)
    for split, names in shares.items():
        assert_holds(store.split(split), names)
    shutil.rmtree(tmp_path / "photos" / "validation")
    shutil.rmtree(tmp_path / "photos" / "novel")
    save(tmp_path / "photos" / "test" / "unlabelled.png", b"")
    assert list(open_data(tmp_path / "photos", None).splits) == ["train"]
    assert_holds(open_data(tmp_path / "photos" / "Train", None).split("all"), shares["train"])


def test_images_are_decoded_once_until_they_change(tmp_path):
    root = write_classes(tmp_path / "photos")
    first = open_data(root, root / "cache")
    written = (first.folder / "all.npy").stat().st_mtime_ns
    assert open_data(root, root / "cache").folder == first.folder
    assert (first.folder / "all.npy").stat().st_mtime_ns == written
    write_classes(root, per_class=4)
    assert_holds(open_data(root, root / "cache").split("all"), NAMES, per_class=4)
    assert not first.folder.exists()


def test_train_and_evaluate(tmp_path, monkeypatch, capsys):
    root = write_classes(tmp_path / "my photos, 2")
    monkeypatch.chdir(tmp_path)
    settings = TINY | {"data.split_seed": 4, "augment.flip": False}
    results = fsl_jax.train(fsl_jax.load_config("rfs:my photos, 2,small", settings), "run")
    assert results["data"]["classes_seen_in_training"] == 0
    assert set(fsl_jax.load_model("run").classes) == divide(NAMES, 4)["train"]

    monkeypatch.chdir(root)
    run, sizes = tmp_path / "run", {"shots": 1, "queries": 2, "episodes": 3}
    assert fsl_jax.evaluate(run, **sizes) == fsl_jax.evaluate(run, ".", **sizes) == results
    shutil.copytree(root, tmp_path / "moved")
    moved = fsl_jax.train(fsl_jax.load_config("rfs:../moved,small", settings), run)
    assert moved["scores"] == results["scores"]
    with pytest.raises(fsl_jax.InputError, match="split_seed was 4"):
        fsl_jax.train(fsl_jax.load_config("rfs:.,small", settings | {"data.split_seed": 5}), run)

    # Where every class is new to the model, none needs to be held out.
    write_classes(tmp_path / "new", divide(NAMES, 4)["test"])
    flags = "evaluate", f"--model={run}", "--data=../new", "--shots=1", "--queries=2"
    assert main([*flags, f"--output={tmp_path}/new.json"]) == 0
    assert "on 5 unseen classes of" in capsys.readouterr().out
    assert json.loads((tmp_path / "new.json").read_text())["data"]["split"] == "all"


@pytest.mark.parametrize(("size", "padding"), [(32, 4), (84, 8), (33, 3), (224, 22)])
def test_the_padding_follows_the_size_unless_it_is_set(size, padding, tmp_path):
    spec = f"ier_distill:{tmp_path}"
    assert fsl_jax.load_config(spec, {"data.image_size": size}).augment.padding == padding
    config = fsl_jax.load_config(spec, {"augment.padding": 0, "data.image_size": size})
    assert config.augment.padding == 0


def shared_class(root):
    write_classes(root / "train", NAMES[:9])
    write_classes(root / "test", NAMES[9:])
    shutil.copytree(root / "train" / "kind 0", root / "test" / "Kind 0")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda root: None, "photos does not exist"),
        (lambda root: save(root, b""), "neither a folder nor a CSV"),
        (lambda root: save(root / "1.png", b""), "a folder for each class"),
        (shared_class, "the class 'kind 0' in both test and train"),
        (
            lambda root: write_classes(root / "train"),
            "that folder alone",
        ),
        (lambda root: write_classes(root, NAMES[:8]), "5 ways need as many classes"),
        (lambda root: write_classes(root, per_class=2), "has 2: 1 too few (4 more fall short)"),
        (lambda root: save(write_classes(root) / "猫" / "x.jpg", b"?"), "猫/x.jpg: it is not an"),
        (lambda root: (write_classes(root) / "猫" / "x.jpg").symlink_to("gone"), "x.jpg: No such"),
    ],
)
def test_refusals(write, message, refusal, tmp_path):
    write(root := tmp_path / "photos")
    flags = [f"--config.{key}={value}" for key, value in TINY.items()]
    assert message in refusal("train", f"--config=rfs:{root}", f"--workdir={tmp_path}/run", *flags)
    assert not (tmp_path / "run").exists()


def tfds_rows(names, numbers):
    return [
        (NAMES.index(name), f"{number}.png", encode(np.tile(colour(name, number), (9, 9, 1))))
        for name in names
        for number in numbers
    ]


@pytest.fixture
def tfds_dir(tmp_path, monkeypatch):
    from tensorflow_datasets.core import constants

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(constants, "DATA_DIR", str(tmp_path / "tfds"))
    return tmp_path / "tfds"


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_a_built_tfds_set_is_pooled_and_divided_by_class(file_format, tfds_dir, tmp_path):
    unlabelled = (-1, "x.png", b"")
    splits = {"train": tfds_rows(NAMES, (0, 1)), "test": [*tfds_rows(NAMES, (2,)), unlabelled]}
    splits["sample"] = splits["train"][:4]
    fabricate.tfds_folder(tfds_dir, "my_things", splits, NAMES, file_format)
    store = open_data("tfds:my_things", None)
    assert_holds(store.split("all"), NAMES)
    folder = open_data(write_classes(tmp_path / "photos"), None)
    assert store.fingerprint == folder.fingerprint
    assert store.split("test").classes == folder.split("test").classes
    assert "tensorflow" not in sys.modules


def test_tfds_builds_a_set_that_is_missing(tfds_dir, tmp_path):
    import tensorflow_datasets as tfds

    class Swatches(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "photo": tfds.features.Image(),
                "kind": tfds.features.ClassLabel(names=NAMES),
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, downloads):
            shares = {"train": NAMES[:9], "test": NAMES[9:]}
            return {split: self._generate_examples(names) for split, names in shares.items()}

        def _generate_examples(self, names):
            for key, (label, _, content) in enumerate(tfds_rows(names, range(3))):
                yield key, {"photo": content, "kind": label}

    results = fsl_jax.train(fsl_jax.load_config("rfs:tfds:swatches,small", TINY), tmp_path / "run")
    assert (results["data"]["name"], results["data"]["classes"]) == ("tfds:swatches", 7)
    assert_holds(open_data("tfds:swatches", None).split("test"), NAMES[9:])
    with pytest.raises(fsl_jax.InputError, match="has no data set 'swatchez'"):
        open_data("tfds:swatchez", None)
