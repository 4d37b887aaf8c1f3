"""The loop after the first CSV: the cache, corrections, strangers, saving, sorting and the page."""

import csv
import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fabricate import encode, save
from PIL import Image
from playwright.sync_api import sync_playwright

import fsl_jax
from fsl_jax import FewShotClassifier
from fsl_jax.apps.classify import cache, reading, review
from fsl_jax.cli.main import main
from fsl_jax.data.decoding import open_rgb
from fsl_jax.models import hub
from fsl_jax.models.model import Model

pytestmark = pytest.mark.usefixtures("quick_compiler", "accelerator_conv")

RED, GREEN, BLUE = "=red", '</script><b>"green", 猫', "blue/../.."
COLOURS = {RED: (200, 0, 0), GREEN: (0, 200, 0), BLUE: (0, 0, 200)}
SUPPORT = "--model=m", "--support=labels.csv"


def photo(colour, seed):
    rng = np.random.default_rng(seed)
    return encode(np.uint8(colour + rng.integers(0, 25, 3) + rng.integers(0, 25, (16, 16, 3))))


@pytest.fixture(scope="module")
def model(tmp_path_factory, data_dir):
    """An untrained network tells colours apart."""
    workdir = tmp_path_factory.mktemp("model")
    settings = {"model.widths": (8, 8, 8, 32), "max_steps": 0, "eval.episodes": 0}
    fsl_jax.train(fsl_jax.load_config("rfs:glyphs", settings), workdir, data_dir=data_dir)
    return workdir / "model"


@pytest.fixture(autouse=True)
def photos(model, tmp_path, monkeypatch):
    """Five labelled photos of each colour, and in `new` two more of each and three yellow ones."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(model, "m")
    rows = [("image", "label")]
    for number, (name, colour) in enumerate([*COLOURS.items(), (None, (220, 220, 0))]):
        for n in range(5 if name else 0):
            save(tmp_path / f"known/{number}{n}.png", photo(colour, n))
            rows.append((f"known/{number}{n}.png", name))
        for n in range(2 if name else 3):
            save(tmp_path / f"new/{number}/{n}.png", photo(colour, 10 + n))
    write_csv("labels.csv", rows)


@pytest.fixture
def embedded(monkeypatch):
    """Gives the number of images that the network has seen since the last call."""
    counts, features = [], Model.features
    monkeypatch.setattr(Model, "features", lambda m, x: counts.append(len(x)) or features(m, x))
    return lambda: sum(counts.pop() for _ in range(len(counts)))


def write_csv(path, rows):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def run(*flags):
    return main(["classify", "--images=new", "--output=out.csv", *flags])


def classify(*flags):
    assert run(*flags) == 0
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["image"][4:-4]: row for row in csv.DictReader(file)}


def labels(rows):
    return [row["label"].removeprefix("'") for row in rows.values()]


def test_a_photo_is_embedded_once_until_it_or_the_model_changes(embedded, monkeypatch):
    monkeypatch.setattr(cache, "_SETTLED_NS", 0)
    first = classify(*SUPPORT)
    assert embedded() == 2 * 24
    shutil.copy("new/0/0.png", "new/0/copy.png")
    assert classify(*SUPPORT).items() >= first.items()
    assert embedded() == 0
    for path in "new/0/0.png", "new/1/0.png":  # Bitmaps of one size have one length.
        Image.open(path).save(path, "BMP")
    classify(*SUPPORT)
    embedded()
    before = Path("new/0/0.png").stat()
    Path("new/0/0.png").write_bytes(Path("new/1/0.png").read_bytes())
    os.utime("new/0/0.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert classify(*SUPPORT)["0/0"]["label"] == GREEN
    assert embedded() == 0
    classify(*SUPPORT, "--views=1")
    assert embedded() > 20
    description = json.loads(Path("m/model.json").read_text())
    description["preprocessing"]["mean"] = [0.4] * 3
    Path("m/model.json").write_text(json.dumps(description))
    classify(*SUPPORT, "--views=1")
    assert embedded() > 20


def test_other_weights_are_not_answered_from_the_cache(embedded):
    model = fsl_jax.load_model("m")
    for _ in range(2):
        fsl_jax.embed(model, "new", "f.npz")
        assert embedded() == 9
        model.variables["params"]["backbone"]["block_4"]["norm_3"]["bias"] = np.ones(32, "f4")


def test_a_stopped_run_goes_on_where_it_was(embedded, monkeypatch):
    monkeypatch.setattr(reading, "_CHUNK", 4)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        features, calls = Model.features, iter([False, True])
        patch.setattr(Model, "features", lambda *x: interrupt() if next(calls) else features(*x))
        fsl_jax.embed("m", "new", "f.npz")
    assert embedded() == 4
    fsl_jax.embed("m", "new", "f.npz")
    assert embedded() == 5


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("damage", ["header", "cut", "values", "folder"])
def test_a_damaged_cache_changes_no_answer(damage, embedded):
    first, path = classify(*SUPPORT), cache.Cache().path
    content = path.read_bytes()
    assert path.stat().st_mode & 0o077 == 0
    if damage == "folder":
        path.unlink()
        path.mkdir()
    elif damage == "values":
        feature = np.load(embed_both_views())[:8]
        assert feature.tobytes() in content
        path.write_bytes(content.replace(feature.tobytes(), bytes(32)))
    else:
        path.write_bytes(content[:5000] if damage == "cut" else b"x" * 100 + content[100:])
    assert classify(*SUPPORT) == first
    embedded()
    classify(*SUPPORT)
    assert embedded() == (48 if damage == "folder" else 0)


def embed_both_views():
    encoder = FewShotClassifier("m").fit(["new/0/0.png", "new/1/0.png"], [0, 1]).encoder_
    np.save("row.npy", encoder.part(0, np.asarray(open_rgb("new/0/0.png"))[None])[0])
    return "row.npy"


def test_the_cache_can_be_off():
    classify(*SUPPORT, "--no-cache", "--sheet=page.html")
    assert not cache.Cache().path.exists()


def test_the_cache_is_bounded_and_shared_between_processes(monkeypatch):
    code = """
import sys
from fsl_jax.apps.classify.cache import Cache
store = Cache()
for n in range(100):
    store.put(key := f"{sys.argv[1]} {n}".encode(), key * 500)
    store.flush()
"""
    for each in [subprocess.Popen([sys.executable, "-c", code, name]) for name in "ab"]:
        assert each.wait() == 0
    store, keys = cache.Cache(), [f"{name} {n}".encode() for name in "ab" for n in range(100)]
    assert [store.get(key) for key in keys] == [key * 500 for key in keys]
    monkeypatch.setattr(cache, "MAX_BYTES", 400_000)
    store.put(b"new", b"value")
    store.flush()
    assert 0 < sum(len(store.get(key) or b"") for key in keys) < 400_000
    assert store.get(b"new") == b"value"


def test_a_large_jpeg_gives_the_features_of_its_full_decoding():
    Image.open("new/0/0.png").resize((1200, 900)).save("large.jpg")
    assert open_rgb("large.jpg", enough=32).size == (150, 113)
    fsl_jax.embed("m", "large.jpg", "f.npz")
    model = fsl_jax.load_model("m")
    expected = model.embed(model.preprocessing.fit(Image.open("large.jpg"))[None])
    np.testing.assert_allclose(np.load("f.npz")["features"], expected, atol=0.01 * expected.max())


def test_strangers_never_look_sure_and_can_be_left_without_a_label(capsys):
    rows = list(classify(*SUPPORT).values())
    assert all(float(row["probability"]) < 0.5 < 0.99 < float(row["novelty"]) for row in rows[6:])
    assert float(rows[0]["probability"]) > 0.9
    assert labels(classify(*SUPPORT, "--reject=0.02")) == [*np.repeat(list(COLOURS), 2), "", "", ""]
    assert "3 are unlike all the classes" in capsys.readouterr().out
    known = sorted(Path("known").iterdir())
    fitted = FewShotClassifier("m", reject=0.02).fit(known, np.arange(3).repeat(5))
    assert fitted.predict(["new/1/0.png", "new/3/0.png"]).tolist() == [1, None]
    assert fitted.score(["new/1/0.png", "new/3/0.png"], [1, 1]) == 0.5
    assert fitted.novelty(["new/3/0.png"]) == pytest.approx(float(rows[6]["novelty"]), abs=1e-3)


def test_a_models_spread_limits_far_photos_also_after_saving(model):
    loaded, paths = fsl_jax.load_model(model), sorted(Path("known").iterdir())
    # With so small a spread, every photo is as far as an unrelated one.
    tight = dataclasses.replace(loaded, origin=loaded.origin | {"spread": 1e-9})
    classes = np.arange(3).repeat(5)
    FewShotClassifier(tight).fit(paths, classes).save("limited")
    assert FewShotClassifier(loaded).fit(paths, classes).predict_proba(paths).max() > 0.8
    limited = FewShotClassifier.load("limited").predict_proba(paths)
    assert limited.max() == pytest.approx(0.6)


def test_a_correction_wins_over_a_folder_in_either_order(capsys):
    for number, name in enumerate("ab"):
        shutil.copytree(f"new/{number}", f"folder/{name}")
    shutil.copy("new/2/0.png", "folder/a/wrong.png")
    write_csv("fixes.csv", [("image", "label"), ("new/2/0.png", "c")])
    for sources in ("folder", "fixes.csv"), ("fixes.csv", "folder"):
        rows = classify("--model=m", *(f"--support={each}" for each in sources))
        assert labels(rows)[:6] == list("aabbcc")
        assert (rows["2/0"]["probability"], rows["2/0"]["novelty"]) == ("1.0000", "0.0000")
        assert "changes the label of: folder/a/wrong.png" in capsys.readouterr().err


def test_a_saved_classifier_gives_the_same_table_and_holds_no_hub_model(monkeypatch, tmp_path):
    asked, snapshot = [], shutil.copytree("m", tmp_path / "snapshots" / "abc")
    monkeypatch.setattr(hub, "download", lambda name: asked.append(name) or snapshot)
    first = classify("--model=hf:mine/m", SUPPORT[1], "--reject=0.02", "--save=kept")
    assert sorted(os.listdir("kept")) == ["classifier.json", "support.npz"]  # noqa: PTH208
    shutil.rmtree("known")
    assert classify("--saved=kept") == first
    assert asked == ["hf:mine/m", "hf:mine/m@abc"]
    assert all(labels(classify("--saved=kept", "--reject=0")))
    write_csv("fixes.csv", [("image", "label"), ("new/3/0.png", "yellow")])
    corrected = labels(classify("--saved=kept", "--support=fixes.csv", "--reject=0"))
    assert (corrected[0], corrected[6], corrected[8]) == (RED, "yellow", "yellow")


def test_the_truth_gives_accuracy_by_class(capsys):
    truth = [
        ("new/0/0.png", RED),
        ("new/1/0.png", RED),
        ("new/2/0.png", BLUE),
        ("new/3/0.png", "y"),
    ]
    truth.append((shutil.copy("known/00.png", "new/copy.png"), RED))  # It does not count.
    write_csv("truth.csv", [("image", "label"), *truth])
    classify(*SUPPORT, "--truth=truth.csv", "--reject=0.02")
    out = " ".join(capsys.readouterr().out.split())
    assert "Accuracy on 4 images with a truth: 75.0%" in out
    assert f"{RED} 50.0% of 2 taken for {GREEN} (1)" in out
    assert "y 100.0% of 1 not one of the classes" in out


@pytest.mark.parametrize("link", [False, True])
def test_photos_are_sorted_into_folders_and_none_is_lost(link):
    shutil.copytree("new/0", "new/0/again")
    before = {path: path.read_bytes() for path in Path("new").rglob("*.png")}
    classify(*SUPPORT, "--reject=0.02", "--sort_into=sorted", *["--link"] * link)
    assert {path: path.read_bytes() for path in Path("new").rglob("*.png")} == before
    made = list(Path("sorted").glob("*/*"))
    assert sorted(path.read_bytes() for path in made) == sorted(before.values())
    assert {path.is_symlink() for path in made} == {link}
    assert {path.name for path in Path("sorted", RED).iterdir()} >= {"0.png", "0.1.png"}
    assert len(list(Path("sorted/(none of these)").iterdir())) == 3
    assert len(list(Path("sorted/blue%2F..%2F.%2E").iterdir())) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model=m"], "give labelled images as the --support"),
        ([*SUPPORT, "--preset=accurate"], "either a --model or a --preset"),
        ([SUPPORT[1], "--preset=best"], "unknown preset"),
        ([*SUPPORT, "--reject=5"], "such as 0.05"),
        ([*SUPPORT, "--link"], "needs a folder"),
        ([*SUPPORT, "--sort_into=known"], "is not empty"),
        ([*SUPPORT, "--sort_into=new/sorted"], "the next run would read"),
        ([*SUPPORT, "--save=a", "--sort_into=a/b"], "neither inside the other"),
        ([*SUPPORT, "--save=known"], "is not empty"),
        ([*SUPPORT, "--truth=labels.csv"], "labels none of the files"),
        ([*SUPPORT, "--support=missing.csv"], "line 2: 'new/9.png' is no image"),
        ([*SUPPORT, "--support=twice.csv"], "line 3: 'new/0/0.png' is labelled 'b'"),
        ([*SUPPORT, "--support=near.csv"], "differ only in spaces or letter case"),
        (["--saved=m"], "holds no saved classifier"),
        (["--saved=m", "--views=1"], "has its own --views"),
    ],
)
def test_bad_input_is_refused_before_any_work(flags, message, refusal):
    header, path = ("image", "label"), "new/0/0.png"
    write_csv("missing.csv", [header, ("new/9.png", "a")])
    write_csv("twice.csv", [header, (Path(path).resolve(), "a"), (path, "b")])
    write_csv("near.csv", [header, (path, RED.upper())])
    assert message in refusal("classify", "--images=new", "--output=out.csv", *flags)
    assert not Path("out.csv").exists()


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        assert not os.environ.get("FSL_JAX_NEEDS_CHROMIUM")
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        page, problems = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda x: x.url.startswith(("file:", "data:")) or problems.append(x))
        yield page
        assert not problems


def card(page, name):
    return page.locator(f'#cards figure[title$="{name}.png"]')


def save_corrections(page):
    with page.expect_download() as download:
        page.get_by_text("Save corrections").click()
    download.value.save_as("downloads/corrections.csv")
    return classify(*SUPPORT, "--support=downloads/corrections.csv", "--sheet=page.html")


def test_corrections_in_the_browser_change_the_answers(page):
    save(Path("new/<i>.jpg"), b"broken")
    before = classify(*SUPPORT, "--sheet=page.html")
    page.goto(Path("page.html").resolve().as_uri())
    assert "new/3/" in page.locator("figure").first.get_attribute("title")
    assert not page.locator("b, i").count()
    page.get_by_role("button", name="Strangers").click()
    card(page, "3/0").locator("select").select_option(label="+ New class…")
    page.get_by_label("Name of the new class").fill("+yellow")
    page.keyboard.press("Enter")
    page.get_by_role("button", name=GREEN).click()
    card(page, "1/1").locator("img").click()
    assert page.locator("#large img").bounding_box()["width"] > 400
    page.keyboard.press("2")  # The classes are in order of name, so this one is red.
    page.keyboard.press("Escape")
    page.reload()
    assert page.get_by_role("status").inner_text() == "2 labels, not saved yet"
    after = save_corrections(page)
    assert before["3/2"]["label"] != after["3/2"]["label"] == "'+yellow"
    assert (before["1/1"]["label"], after["1/1"]["label"]) == (GREEN, f"'{RED}")

    # The next page starts afresh, and its file keeps the earlier corrections.
    page.set_viewport_size({"width": 360, "height": 700})
    page.reload()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert not page.get_by_role("status").inner_text()
    for key in "Enter", "Enter", "ArrowLeft", "Backspace":
        page.keyboard.press(key)
    assert save_corrections(page)["3/2"]["label"] == "'+yellow"
    assert len(Path("downloads/corrections.csv").read_text().splitlines()) == 1 + 3


def test_the_keyboard_labels_only_what_it_should(page):
    """The only support is an earlier file of corrections, whose rows the next file must keep."""
    rows = [(f"known/{n}0.png", name) for n, name in enumerate(["'NA", "nuthatch", "wren"])]
    write_csv("corrections.csv", [("image", "label"), *rows])
    classify("--model=m", "--support=corrections.csv", "--sheet=page.html")
    page.goto(Path("page.html").resolve().as_uri())
    page.keyboard.type("lnuthatch")
    for key in "ArrowRight", "1":
        page.keyboard.press(key)
    with page.expect_download() as download:
        page.get_by_text("Save corrections").click()
    download.value.save_as("corrections.csv")
    learnt = fsl_jax.classify("m", "corrections.csv", "new", "out.csv").classifier
    assert learnt.classes_.tolist() == ["NA", "nuthatch", "wren"]
    assert np.bincount(learnt.learner_.labels).tolist() == [2, 2, 1]


def test_a_crowded_page_keeps_the_most_doubtful(monkeypatch):
    monkeypatch.setattr(review, "MOST_PHOTOS", 3)
    classify(*SUPPORT, "--sheet=page.html")
    text = Path("page.html").read_text()
    data = json.loads(text.split('id="data">')[1].split("</script>")[0])
    assert [Path(x["path"]).parent.name for x in data["photos"] if not x["given"]] == ["3"] * 3
    assert "The 6 surest predictions" in text
