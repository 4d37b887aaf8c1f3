"""Whole commands on files and folders as people have them, with pixels for features."""

import csv
import dataclasses
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from drawings import SHAPES, SIDE, draw, pixel_model, put, tiff
from fabricate import save
from helpers import write_binary_archive
from PIL import Image, ImageOps

import fsl_jax
from fsl_jax import FewShotClassifier, InputError
from fsl_jax.cli.main import main
from fsl_jax.cli.overrides import take_overrides
from fsl_jax.data import decoding
from fsl_jax.data.datasets import open_data
from fsl_jax.data.images import decode_each
from fsl_jax.data.split import Split
from fsl_jax.evaluation import encoder
from fsl_jax.evaluation.episodes import sample_episodes, unbalanced_queries
from fsl_jax.evaluation.overlap import training_hashes
from fsl_jax.evaluation.protocol import Protocol
from fsl_jax.models.origin import IMAGENET
from fsl_jax.scratch import scratch_folder

pytestmark = pytest.mark.usefixtures("quick_compiler")

SIZES = {"ways": 2, "shots": 1, "queries": 1, "episodes": 20, "classifier": "cosine"}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(encoder, "load_model", lambda name: pixel_model())


def write_shapes(change=lambda pixels: pixels, suffix="png"):
    for shape in SHAPES:
        for number in range(3):
            put(Path(f"support/{shape}/{number}.{suffix}"), change(draw(shape, number)))
        for number in (3, 4):
            put(Path(f"new/{shape}_{number}.{suffix}"), change(draw(shape, number)))


def classify(*flags, support="support", images="new"):
    folders = f"--support={support}", f"--images={images}"
    return main(["classify", "--model=m", *folders, "--output=out.csv", "--views=1", *flags])


def answers():
    rows = csv.DictReader(io.StringIO(Path("out.csv").read_text()))
    return {Path(row.pop("image")).stem: row for row in rows}


def assert_all_right():
    assert [row["label"] for row in answers().values()] == np.repeat(SHAPES, 2).tolist()


@pytest.mark.parametrize(
    ("change", "suffix"),
    [
        (lambda x: np.uint16(x // 2 + 20), "tif"),
        (lambda x: np.uint16(x) * 16, "png"),
        (lambda x: np.dstack([np.full((48, 48, 3), 255, np.uint8), x]), "png"),
        (lambda x: np.pad(x, [(0, 0), (144, 0)]), "png"),
    ],
    ids=["16 bits under 256", "12 bits in 16", "white on transparent", "at the border"],
)
def test_the_model_sees_the_shapes(change, suffix, capsys):
    write_shapes(change, suffix)
    assert classify() == 0
    assert_all_right()
    assert "3 classes in support: bars (3), cross (3), ring (3)" in capsys.readouterr().err


def test_a_zooming_models_second_view_is_the_mirrored_middle_of_a_photo():
    model = pixel_model()
    model.origin["zoom"] = 0.75
    images = [Image.fromarray(each).resize((SIDE, SIDE)) for each in noise(2)[:, :5, :5]]
    middles = [ImageOps.crop(each, 2).resize((SIDE, SIDE), Image.BICUBIC) for each in images]
    expected = (np.float32(images) + np.float32(middles)[:, :, ::-1]) / 2
    features = FewShotClassifier(model).fit(images, [0, 1]).learner_.features
    np.testing.assert_allclose(255 * (features - 0.01), expected.reshape(2, -1), atol=1)


def test_a_turned_tiff_gives_the_upright_ones_row():
    write_shapes()
    upright = draw("ring")[:, 6:42]
    put(Path("two/upright.tif"), upright)
    turned = put(Path("two/turned.tif"), np.rot90(upright), tiffinfo={274: 6})
    assert classify(images="two") == 0
    assert answers()["turned"] == answers()["upright"]
    with Image.open(turned) as opened:
        np.testing.assert_array_equal(np.asarray(decoding.open_any(opened))[..., 0], upright)


def test_a_phones_200_megapixels():
    put(Path("big.jpg"), Image.fromarray(draw("ring")).resize((16320, 12240), Image.NEAREST))
    (image,) = decode_each(decoding.open_rgb, ["big.jpg"])
    np.testing.assert_allclose(
        image.resize((48, 48), Image.NEAREST).split()[0], draw("ring"), atol=9
    )


def test_scientific_tiffs_are_read_or_described(capsys):
    ring = draw("ring")
    put(Path("new/plain.tif"), ring)
    put(Path("new/stack.tif"), ring, save_all=True, append_images=[Image.new("L", (48, 48))])
    save(Path("new/signed.tif"), tiff(np.int16(ring) * 8 - 1000))
    save(Path("new/float.tif"), tiff(np.float32(ring / 255)))
    save(Path("new/bands.tif"), tiff(np.dstack([np.uint16(ring)] * 5)))
    save(Path("new/colour.tif"), tiff(np.dstack([np.float32(ring)] * 3), photometric=2))
    assert main(["embed", "--model=m", "--images=new", "--output=f.npz"]) == 0
    with np.load("f.npz") as written:
        assert written["features"].shape == (4, SIDE**2)
        assert (written["features"] == written["features"][0]).all()
    err = capsys.readouterr().err
    assert "bands.tif: it is a TIFF with 5 bands of 16-bit unsigned values" in err
    assert "colour.tif: it is a TIFF with 3 bands of 32-bit floating-point values" in err
    assert "Only the first page, frame or bands are used of: new/stack.tif\n" in err


@pytest.mark.parametrize("command", ["classify", "evaluate"])
def test_one_run_names_every_file_that_is_cut_short(command, capsys):
    write_shapes(suffix="jpg")
    for path in map(Path, cut := ("support/bars/0.jpg", "support/ring/2.jpg")):
        path.write_bytes(path.read_bytes()[:-12])
    evaluate = ["evaluate", "--model=m", "--data=support"]
    assert (classify() if command == "classify" else main(evaluate)) == 2
    err = capsys.readouterr().err
    assert all(f"{name}: it is damaged or cut short" in err for name in cut)


@pytest.mark.parametrize(
    ("change", "message"), [(lambda x: x * 0, "all blank"), (lambda _: draw("ring"), "all alike")]
)
def test_a_support_that_teaches_nothing_is_refused(change, message, capsys):
    write_shapes(change)
    assert classify() == 2
    assert message in capsys.readouterr().err
    with pytest.raises(InputError, match=message):
        open_data("support", None)


def test_images_inside_the_support_are_no_class():
    write_shapes()
    Path("new").rename("support/new")
    assert classify(images="support/new") == 0
    assert_all_right()


def test_flat_splits_point_to_their_csv_file_which_every_command_takes(capsys):
    write_shapes()
    rows = list(enumerate(sorted(Path("support").glob("*/*"))))
    for number, path in rows:
        save(Path(f"flat/train/{number}.png"), path.read_bytes())
    Path("new").rename("flat/test")
    lines = [f"{number},{path.parent.name}" for number, path in rows]
    Path("flat/labels.csv").write_text("\n".join(["id,label", *lines]))
    assert classify(support="flat", images="flat/test/ring_3.png") == 2
    assert "labels are in flat/labels.csv" in capsys.readouterr().err
    assert classify(support="flat/labels.csv", images="flat/test") == 0
    assert_all_right()
    listed = open_data(fsl_jax.load_config("rfs:flat/labels.csv,small").data.name, None)
    assert listed.fingerprint == open_data("support", None).fingerprint


def test_one_folder_is_one_class(refusal):
    put(Path("flat/jpg/1.png"), draw("ring"))
    message = refusal("train", "--config=rfs:flat", "--workdir=run")
    assert "found one class" in message
    assert "a folder for each class" in message


def test_short_classes_can_be_left_out_and_nested_ones_asked_for(capsys):
    write_shapes()
    put(Path("support/short/1.png"), draw("ring", 9))
    for group, names in ("thin", ("bars", "short")), ("thick", ("cross", "ring")):
        for name in names:
            shutil.copytree(f"support/{name}", f"nested/{group}/{name}")
    flags = ["evaluate", "--model=m", "--data=nested", "--class_depth=2", "--output=r.json"]
    flags += [f"--{key}={value}" for key, value in SIZES.items()]
    assert main(flags) == 2
    assert "--skip_short_classes" in capsys.readouterr().err
    assert main([*flags, "--skip_short_classes"]) == 0
    data = json.loads(Path("r.json").read_text())["data"]
    assert (data["classes"], data["images"], data["class_depth"]) == (3, 9, 2)
    assert data["classes_left_out"] == ["thin/short"]
    out, err = capsys.readouterr()
    assert "thin/short" in out
    assert "thick/cross (3), thick/ring (3), thin/bars (3), thin/short (1)" in err


def test_a_blank_is_less_sure_than_a_known_shape():
    write_shapes()
    put(Path("new/blank.png"), 0 * draw("ring"))
    assert classify() == 0
    assert float(answers()["blank"]["probability"]) < float(answers()["ring_3"]["probability"])


def noise(count):
    return np.random.default_rng(0).integers(0, 256, (count, SIDE, SIDE), np.uint8)


def test_duplicates_do_not_lift_cross_validation(capsys):
    images, labels = list(noise(9)), list("abc" * 3)
    clean = FewShotClassifier("m", views=1).fit(images, labels)
    twice = FewShotClassifier("m", views=1).fit(images * 2, labels * 2)
    assert (twice.cv_accuracy_, twice.cv_images_) == (clean.cv_accuracy_, 9)
    assert clean.cv_accuracy_ < 70
    assert FewShotClassifier("m", views=1).fit([*images[:8], images[0]], labels).cv_images_ == 7
    assert "several classes: image 0 ('a') = image 8 ('c')" in capsys.readouterr().err


def test_duplicates_do_not_lift_episodes(capsys):
    for number, image in enumerate(noise(9)):
        for folder, copy in ("clean", ""), ("copied", "a"), ("copied", "b"):
            put(Path(f"{folder}/{number % 3}/{number}{copy}.png"), image)
    for label in "01":
        put(Path(f"copied/{label}/both.png"), draw("ring"))
    clean = fsl_jax.evaluate("m", "clean", **SIZES)
    for _ in "decoded", "cached":
        copied = fsl_jax.evaluate("m", "copied", **SIZES)
        assert copied["scores"][0]["accuracy"] == clean["scores"][0]["accuracy"] < 70
        assert "0/both.png ('0') = " in capsys.readouterr().err
    # Training still gets every file, so a run's steps and fingerprint do not depend on this.
    assert len(open_data("copied", None).split("all").images) == 20


def test_copies_make_no_class_too_short_and_never_meet_across_an_episode():
    images = noise(12)[[0, 1, 2, 2, 2, 3, 4, 5, 5, 6, 7, 8, 9, 10, 11], :, :, None].repeat(3, 3)
    split = Split("test", images, tuple("abc"), np.array([5, 5, 5])).without_duplicates()
    common = {"episodes": 50, "seed": 0, "support_copies": 0, "support_augment": None}
    (protocol := Protocol(ways=3, shots=(2,), queries=3, **common)).check(split)
    episodes = sample_episodes(split, protocol)
    assert (split.labels[episodes.query] == split.labels[episodes.support[..., :1]]).all()
    for queries in episodes.query, unbalanced_queries(split, episodes, 0):
        for rows in zip(episodes.support, queries, strict=True):
            support, query = ({x.tobytes() for x in split.images[r.ravel()]} for r in rows)
            assert (len(support), support & query) == (6, set())
    with pytest.raises(InputError, match="'a' has 3"):
        Protocol(ways=3, shots=(3,), queries=1, **common).check(split)


def test_classes_are_seen_by_their_images():
    write_shapes()
    shutil.copytree("support/ring", "other/02_ring")
    put(Path("other/new/1.png"), noise(2)[0])
    put(Path("other/new/2.png"), noise(2)[1])
    hashes = training_hashes(open_data("support", None, size=SIDE).split("all"), ())
    model = pixel_model(SHAPES, image_hashes=hashes)
    data = fsl_jax.evaluate(model, "other", split="all", **SIZES)["data"]
    assert (data["classes_seen_in_training"], data["overlap_known"]) == (1, True)

    # A model that recorded no images is held against the training split of its own data.
    Path("split").mkdir()
    Path("support").rename("split/train")
    Path("other").rename("split/test")
    origin = model.origin | {"data": open_data("split", None, size=SIDE).identity}
    model = dataclasses.replace(model, image_hashes=None, origin=origin)
    assert fsl_jax.evaluate(model, **SIZES)["data"]["classes_seen_in_training"] == 1


def test_a_pretrained_models_overlap_is_unknown(monkeypatch, capsys):
    write_shapes()
    monkeypatch.setattr(encoder, "load_model", lambda name: pixel_model((IMAGENET,)))
    flags = [f"--{key}={value}" for key, value in SIZES.items()]
    assert main(["evaluate", "--model=m", "--data=support", "--output=r.json", *flags]) == 0
    out = capsys.readouterr().out
    assert ("unseen" in out, "unknown" in out) == (False, True)
    assert json.loads(Path("r.json").read_text())["data"]["classes_seen_in_training"] is None


class Table:
    """Like pandas' DataFrame, it iterates over its headings."""

    def __init__(self, column):
        self._values, self.shape = np.array(column, object)[:, None], (len(column), 1)

    def __iter__(self):
        return iter(["heading"])

    def __array__(self, dtype=None, copy=None):
        return self._values


def test_the_estimators_arguments():
    write_shapes()
    paths, labels = sorted(Path("support").glob("*/*")), list(np.repeat([3, 5, 8], 3))
    fitted = FewShotClassifier("m", views=np.int64(1), centre=np.True_)
    fitted.fit(Table(paths), Table(labels)).save("saved")
    assert fitted.predict(Table(paths)).tolist() == labels
    assert json.loads(Path("saved/classifier.json").read_text())["classes"] == [3, 5, 8]
    for gap in None, np.nan, np.float32("nan"), " ":
        for rest in labels[1:], list(map(str, labels[1:])):
            with pytest.raises(InputError, match="missing at these places: 0"):
                fitted.fit(paths, [gap, *rest])
    with pytest.raises(InputError, match="missing at these places: 8"):
        fitted.fit(paths, np.array([*"aaaabbbb", np.nan]))
    with pytest.raises(InputError, match="'Ring' and 'ring'"):
        fitted.fit(paths[:2], ["ring", "Ring"])


def test_earlier_outputs_with_other_content_are_kept(capsys):
    write_shapes()
    Path("out").mkdir()
    embed = ["embed", "--model=m", "--images=new", "--output=out/f.npz"]
    for name in "out.csv", "out/sheet.html", "out/f.npz":
        Path(name).write_text(f"my {name}")
    for _ in range(2):
        assert (classify("--sheet=out/sheet.html"), main(embed)) == (0, 0)
    assert_all_right()
    written = [*Path().glob("*.csv"), *Path("out").iterdir()]
    kept = [path for path in written if path.read_bytes().startswith(b"my ")]
    assert (len(kept), len(written)) == (3, 6)
    printed = "".join(capsys.readouterr())
    assert all(path.name in printed for path in kept)


def test_a_repeated_flag_is_refused(refusal):
    assert "--split" in refusal("evaluate", "--model=m", "--split=val", "--split=test")
    assert "twice" in refusal("evaluate", "--model=m", "--seed=0", "--seed=1")


def test_a_repeated_config_key_is_said(capsys):
    assert take_overrides(["--config.seed=1", "--config.seed=2"]) == ({"seed": "2"}, [])
    assert "2 overrides 1" in capsys.readouterr().err


def flip_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def test_a_changed_store_is_refused_and_a_changed_cache_rebuilt(tmp_path):
    archive = write_binary_archive(tmp_path)
    store = fsl_jax.prepare("cifar_fs", archive)
    flip_last_byte(store.folder / "test.npy")
    with pytest.raises(InputError, match=r"has changed.*fsl-jax prepare cifar_fs"):
        open_data("cifar_fs", None)
    assert fsl_jax.prepare("cifar_fs", archive).fingerprint == store.fingerprint
    for content in "", "[]", '{"format_version": 1, "fingerprint": "", "splits": 3}':
        (store.folder / "store.json").write_text(content)
        with pytest.raises(InputError, match=r"store\.json is damaged.*Delete the folder"):
            open_data("cifar_fs", None)

    write_shapes()
    cache = open_data("support", None)
    pixels = np.array(cache.split("all").images)
    for damage, name in (flip_last_byte, "all.npy"), (lambda x: x.write_text("{"), "store.json"):
        damage(cache.folder / name)
        np.testing.assert_array_equal(open_data("support", None).split("all").images, pixels)


def test_what_a_killed_process_unpacked_is_removed(tmp_path):
    (home := tmp_path / "data").mkdir()
    program = (
        "import os, pathlib, sys; from fsl_jax.scratch import scratch_folder\n"
        "with scratch_folder(pathlib.Path(sys.argv[1])) as x: (x / 'a').touch(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", program, home], check=True)
    assert list(home.glob(".*/a"))
    write_shapes()
    with scratch_folder(home) as in_use:
        open_data("support", None)
        assert [path for path in home.glob(".*") if path.is_dir()] == [in_use]
    assert not list(home.glob(".*"))


def test_an_output_never_takes_the_place_of_an_input(capsys):
    write_shapes()
    labels = "image,label\nsupport/ring/0.png,ring\nsupport/bars/0.png,bars\n"
    Path("out.csv").write_text(labels)
    assert classify(support="out.csv") == 2
    assert Path("out.csv").read_text() == labels
    with pytest.raises(InputError, match="is an image"):
        fsl_jax.evaluate(pixel_model(), "support", output="support/ring/0.png", **SIZES)


def test_a_model_without_a_record_of_its_images_has_an_unknown_overlap():
    write_shapes()
    data = fsl_jax.evaluate(pixel_model(), "support", **SIZES)["data"]
    assert (data["overlap_known"], data["classes_seen_in_training"]) == (False, None)
