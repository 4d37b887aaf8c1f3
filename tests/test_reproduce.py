import csv
import functools
import html
import json
import re
import shlex
import shutil

import fabricate
import pytest
from helpers import SHARED, snapshot

import fsl_jax
from fsl_jax.apps.reproduce import reproduction, tables
from fsl_jax.apps.reproduce.papers import TABLES
from fsl_jax.cli.main import main
from fsl_jax.cli.overrides import take_overrides
from fsl_jax.methods.views.sets import VIEW_SETS

pytestmark = pytest.mark.usefixtures("quick_compiler", "accelerator_conv")

TINY = (
    "--small --config.model.widths=4,4,4,4 --config.batch_size=8 --config.max_steps=2 "
    "--config.eval.episodes=3 --config.eval.every=0 --config.data.images_per_class=1 "
    "--config.model.backbone=shallow"
)


def plan(text):
    """Each planned run's steps and command, by its name."""
    found = re.findall(r"^# (\S+): ([\d,]+) steps.*\n(.*)", text, re.MULTILINE)
    assert len(found) == len({name for name, *_ in found})
    return {name: (int(steps.replace(",", "")), shlex.split(line)) for name, steps, line in found}


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_tables_are_those_of_both_papers():
    expected = [f"ier_table{n}" for n in (*range(1, 9), 11, 12, 13)]
    expected += ["ier_figure4", "ier_figure5", "ier_figure6", "osd_table1", "osd_table2"]
    assert list(TABLES) == expected


@pytest.mark.skipif(not SHARED.exists(), reason="needs the reference material")
@pytest.mark.parametrize("name", [name for name in TABLES if "table" in name])
def test_the_figures_end_lines_of_that_table_in_the_papers_order(name):
    paper, number = name.split("_table")
    text = (SHARED / "papers" / f"{paper}.txt").read_text()
    captions = list(re.finditer(r"^Table (\d+)[.:]\s", text, re.MULTILINE))
    place = [caption[1] for caption in captions].index(number)
    body = text[captions[place - 1].end() if place else 0 : captions[place].start()]
    body = re.sub(r"\\textbf|[${} ]", "", body).replace("\\pm", "±")
    # Table 6 lists a method's data sets on one line, and Table 12 a source's methods.
    key = (lambda row: row.measure) if number in ("5", "12") else (lambda row: row.label)
    lines = {}
    for row in TABLES[name].rows:
        lines.setdefault(key(row), []).append("±".join(filter(None, (row.paper, row.paper_ci95))))
    ends = ["\t" + "\t".join(figures) for figures in lines.values()]
    assert re.search(r"\s*\n(?:.*\n)*?.*".join(map(re.escape, ends)), body)  # In this order.


@pytest.mark.parametrize("small", [False, True])
def test_every_row_is_planned_once_as_a_command_that_loads(small, tmp_path):
    workdir = tmp_path / "it's $here"
    runs = plan(fsl_jax.reproduce("all", workdir, small=small, dry_run=True))
    assert not list(tmp_path.iterdir())
    suffix = "-small" * small
    assert set(runs) == {row.run.name + suffix for table in TABLES.values() for row in table.rows}
    configs, folders = set(), []
    for name, (_, command) in runs.items():
        overrides, (*_, spec, folder) = take_overrides(command)
        assert folder == f"--workdir={workdir / 'runs' / name}"
        config = fsl_jax.load_config(spec.removeprefix("--config="), overrides)
        assert config.teacher.path is None or f"--workdir={config.teacher.path}" in folders
        assert (config.epochs == 10) == small
        configs.add(config.to_json())
        folders.append(folder)
    assert len(configs) == len(runs)  # No two runs do the same.


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("ier-cifar_fs", 65 * 600),
        ("rfs-mini_imagenet", 100 * 600),
        ("ier-tiered_imagenet", 60 * 7010),
        ("ier-meta_dataset", 90 * 3575),
        ("osd-mini_imagenet-trainval", 200 * 750),
        ("cifar100_supervised-cifar100", 200 * 390),
        ("ier-fc100-small", 10 * 93),
    ],
)
def test_costs(name, steps):
    assert whole_plan(name.endswith("small"))[name][0] == steps


@functools.cache
def whole_plan(small):
    return plan(fsl_jax.reproduce("all", "unused", small=small, dry_run=True))


def test_tables_share_runs_and_leave_other_rows_empty(data_dir, tmp_path, capsys):
    def reproduce(*arguments):
        flags = f"--workdir={tmp_path}", f"--data_dir={data_dir}", "--config.views=m4"
        assert main(["reproduce", *arguments, *flags, *TINY.split()]) == 0
        return capsys.readouterr()

    printed = reproduce("ier_table1", "ier_table3")
    assert "The rows on mini_imagenet stay empty" in printed.err
    assert (tmp_path / "ier_table1_small.md").read_text() in printed.out
    assert {line["ours"] for line in read_csv(tmp_path / "ier_table3_small.csv")} == {""}
    lines = read_csv(tmp_path / "ier_table1_small.csv")
    assert [line["paper"] for line in lines] == ["76.83", "89.26", "77.87", "89.74"]
    for place, line in enumerate(lines):
        results = json.loads((tmp_path / "runs" / line["run"] / "results.json").read_text())
        score = results["scores"][place % 2]
        assert results["model"]["generation"] == place // 2
        assert float(line["difference"]) == pytest.approx(
            float(line["ours"]) - float(line["paper"])
        )
        assert f"| {score['accuracy']:.2f} ± {score['ci95']:.2f} |" in printed.out
        assert re.match("not comparable.*small scale.*max_steps.*incomplete data", line["note"])

    shutil.rmtree(tmp_path / "runs" / "ier_distill-cifar_fs-small" / "checkpoints")  # To save room.
    runs = snapshot(tmp_path / "runs")
    planned = reproduce("ier_figure6", "--dry_run").out
    assert "Runs: 5." in planned
    assert planned.count(", trained;") == 2
    assert reproduce("ier_table1").err.count("is finished") == 2
    # On a new machine, the data is fetched before the runs are checked against it.
    archive = tmp_path / "new" / "downloads" / "cifar-100-binary.tar.gz"
    archive.parent.mkdir(parents=True)
    shutil.copy(data_dir / archive.name, archive)
    data_dir = tmp_path / "new"
    assert "Left to train: 0 PFLOP." in reproduce("ier_table1", "--dry_run").out
    assert reproduce("ier_table1").err.count("is finished") == 2
    # A longer teacher would strand its student, which is said before any training.
    with pytest.raises(fsl_jax.InputError, match="would now change"):
        overrides, _ = take_overrides([*TINY.split(), "--config.views=m4", "--config.max_steps=3"])
        fsl_jax.reproduce(
            "ier_table1", tmp_path, small=True, overrides=overrides, data_dir=data_dir
        )
    assert snapshot(tmp_path / "runs") == runs


@pytest.mark.parametrize(
    ("table", "write", "filled"),
    [
        ("ier_table3", fabricate.rfs_pickles, ["1-shot", "5-shot"]),
        ("ier_table4", fabricate.tiered_npz, ["1-shot", "5-shot"]),
        ("ier_table5", None, ["ilsvrc_2012", "omniglot", "traffic_sign", "mean"]),
    ],
)
def test_rows_run_on_fabricated_imagenet_copies(table, write, filled, tmp_path, monkeypatch):
    title, rows = TABLES[table]
    first = tuple(row for row in rows if row.run == rows[0].run)
    monkeypatch.setitem(TABLES, table, type(TABLES[table])(title, first))
    name, folder = rows[0].run.data, tmp_path / "copy"
    folder.mkdir()
    write(folder, fabricate.copy_of(name, 9, 7)) if write else fabricate.meta_dataset(folder)
    assert main(["prepare", name, f"--source={folder}"]) == 0
    flags = [*TINY.split(), "--config.views=m4", "--config.data.workers=0"]
    flags += ["--config.eval.queries=2"] if write else ["--config.data.image_size=16"]
    assert main(["reproduce", table, f"--workdir={tmp_path}", *flags]) == 0
    lines = [line for line in read_csv(tmp_path / f"{table}_small.csv") if line["ours"]]
    assert [line["measure"] for line in lines] == filled
    assert all("incomplete data" in line["note"] for line in lines)


def test_a_report_names_a_view_set_whose_plugin_is_not_loaded(data_dir, tmp_path, monkeypatch):
    overrides, _ = take_overrides([*TINY.split(), "--config.views=<mine>"])
    with monkeypatch.context() as patch:
        patch.setitem(VIEW_SETS, "<mine>", VIEW_SETS["standard"])
        config = fsl_jax.load_config("rfs", overrides)
        fsl_jax.train(config, tmp_path / "run", data_dir=data_dir)
    fsl_jax.report(tmp_path / "run", tmp_path / "report.html", episodes=3, data_dir=data_dir)
    page = (tmp_path / "report.html").read_text()
    assert "unknown view set '<mine>'" in html.unescape(page)
    assert "<mine>" not in page
    assert "The worst mistakes" in page


def test_a_run_that_diverges_holds_up_only_its_students(data_dir, tmp_path, monkeypatch):
    tried = []

    def diverge(config, workdir, data_dir):
        tried.append(workdir.name)
        raise FloatingPointError

    monkeypatch.setattr(reproduction, "train", diverge)
    flags = f"--workdir={tmp_path}", f"--data_dir={data_dir}"
    assert main(["reproduce", "ier_table1", "ier_table2", *flags]) == 1
    assert tried == ["ier-cifar_fs", "ier-fc100"]
    lines = read_csv(tmp_path / "ier_table2.csv")
    assert {(line["ours"], line["note"]) for line in lines} == {("", "diverged")}


def test_a_row_on_validation_classes_is_scored_there(data_dir, tmp_path, monkeypatch, capsys):
    title, rows = TABLES["ier_table7"]
    monkeypatch.setitem(TABLES, "ier_table7", type(TABLES["ier_table7"])(title, rows[2:4]))
    flags = f"--workdir={tmp_path}", f"--data_dir={data_dir}"
    assert main(["reproduce", "ier_table7", *flags, *TINY.split()]) == 0
    model = tmp_path / "runs" / "ier-cifar_fs-m4-small"
    scores = fsl_jax.evaluate(model, split="val", episodes=3, data_dir=data_dir)["scores"]
    ours = [float(line["ours"]) for line in read_csv(tmp_path / "ier_table7_small.csv")]
    assert ours == [round(score["accuracy"], 2) for score in scores]

    # The dry run's commands give the same file.
    written = (model / "results_val.json").read_bytes()
    (model / "results_val.json").unlink()
    capsys.readouterr()
    assert main(["reproduce", "ier_table7", "--dry_run", *flags, *TINY.split()]) == 0
    for line in capsys.readouterr().out.splitlines():
        assert line.startswith("#") or main(shlex.split(line)[1:]) == 0
    assert (model / "results_val.json").read_bytes() == written


@pytest.mark.parametrize(
    ("table", "place", "ours", "difference"),
    [
        ("ier_table5", 1, 50, -15.55),
        ("ier_table5", 2, None, None),
        ("ier_table5", 10, 60, -8.4),
        ("ier_table13", 0, 30, 11.22),
    ],
)
def test_sources_their_mean_and_error_rates_find_their_rows(table, place, ours, difference):
    scores = [
        {"source": source, "shots": None, "accuracy": value, "ci95": 1}
        for source, value in (("ilsvrc_2012", 70), ("omniglot", 50))
    ]
    if table == "ier_table13":  # Only the one score of a whole split has an error rate.
        scores = [scores[0] | {"error": 30}]
    results = {"scores": scores, "data": {"complete": True}}
    line = tables.compare(TABLES[table].rows[place], results, caveats=[])
    assert (line["ours"], line["difference"], line["note"]) == (ours, difference, None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ier_table9", "unknown table 'ier_table9'"),
        ("ier_table3", "mini_imagenet has not been prepared"),
        ("ier_table1 --data=fc100", "no row of ier_table1 is on fc100"),
        ("ier_table1 --data=cifarfs", "Did you mean 'cifar_fs'?"),
        ("ier_table1 --config.epocs=1", "Did you mean 'epochs'?"),
        ("ier_table1 --config.teacher.generations=2", "the tables decide"),
        ("ier_table7 --config.views=m4", "the tables decide config.views"),
        ("ier_table1 --config.eval.episodes=0", "a table needs scores"),
        ("ier_table1", "could not be downloaded"),
    ],
)
def test_refusals(arguments, message, refusal, tmp_path):
    assert message in refusal("reproduce", *arguments.split(), f"--workdir={tmp_path / 'tables'}")
    assert not (tmp_path / "tables").exists()
