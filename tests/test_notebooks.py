"""Both notebooks, executed from top to bottom at a tiny size."""

import os
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

LAUNCH = Path(__file__).parents[1] / "launch"
TINY = {"model.widths": (4, 4, 4, 4), "batch_size": 4, "max_steps": 2, "log_every": 1}
TINY |= {"data.images_per_class": 1, "eval.episodes": 3, "eval.every": 0}
TINY |= {"model.backbone": "shallow"}


@pytest.fixture
def execute(quick_compiler, data_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("FSL_JAX_DATA", str(data_dir))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))

    def run(name, **parameters):
        notebook = nbformat.read(LAUNCH / name, as_version=4)
        nbformat.validate(notebook)
        (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
        assert all(f"\n{key} = " in cell.source for key in parameters)
        cell.source += "".join(f"\n{key} = {value!r}" for key, value in parameters.items())
        cell.source += "\nimport shallow"
        nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)
        return [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", ())]

    return run


def test_a_failed_install_shows_what_pip_said(tmp_path):
    tour, other = (nbformat.read(path, as_version=4) for path in LAUNCH.glob("*.ipynb"))
    (install,) = (cell for cell in tour.cells if "pip" in cell.source)
    assert install in other.cells
    (tmp_path / "pip.py").write_text("import sys; sys.exit(f'No {sys.argv[1:]}')")
    start = "import importlib.util; importlib.util.find_spec = lambda *_: None\n"
    install.source = f"{start}SOURCE, EXTRA = 'file:///a b', 'tpu'\n{install.source}"
    nbclient.execute(nbformat.v4.new_notebook(cells=[install]), str(tmp_path), allow_errors=True)
    *printed, error = install.outputs
    assert "No ['install', 'fsl-jax[tpu] @ file:///a b']" in "".join(out.text for out in printed)
    assert "The install failed" in error.evalue


def test_the_tour(execute):
    outputs = execute("tour.ipynb", DATA="glyphs", CHANGES=TINY)
    assert sum("image/png" in output for output in outputs) == 3


def test_the_reproduction(execute):
    changes = TINY | {"views": "m4"}
    outputs = execute("reproduce_cifar_fs.ipynb", WORKDIR="drive", SMALL=True, CHANGES=changes)
    rows = [row.split(" | ") for row in outputs[-1]["text/markdown"].splitlines()]
    ours = [row[5] for row in rows if "cifar_fs" in row]
    assert len(ours) == 6
    assert all(ours)
