"""The rules of the package's layout, which docs/development.md states."""

import ast
import re
from pathlib import Path

from fsl_jax.keys import KEYS

ROOT = Path(__file__).parents[1]
ORDER = ["data", "models", "methods", "training", "evaluation", "apps", "cli"]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def rank(part):
    """The modules at the top of the package come before all of its folders."""
    return ORDER.index(part) if part in ORDER else -1


def test_a_package_imports_only_from_those_before_it():
    folders = {path.parent.name for path in ROOT.glob("fsl_jax/*/__init__.py")}
    assert folders == {*ORDER, "configs"}
    for path in ROOT.glob("fsl_jax/**/*.py"):
        part = path.relative_to(ROOT / "fsl_jax").parts[0]
        if part not in ("__init__.py", "__main__.py", "configs"):
            ours = [name for name in imports_of(path) if name.startswith("fsl_jax.")]
            assert not [name for name in ours if rank(name.split(".")[1]) > rank(part)], path


def test_the_trainer_knows_of_no_method():
    for path in ROOT.glob("fsl_jax/training/*.py"):
        assert not re.search(r"bank|variance|_head|classifier", path.read_text()), path


def test_the_docs_list_each_config_key_as_it_is_declared():
    def shown(value):
        if isinstance(value, tuple):
            return ",".join(map(shown, value))
        return f"{value:g}" if isinstance(value, float) else f"{value}"

    rows = [f"| `{n}` | `{shown(k.plain_default)}` | {k.meaning} |" for n, k in KEYS.items()]
    table = "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows, "", ""])
    assert table in (ROOT / "docs" / "configs.md").read_text(), f"the table should be:\n{table}"
