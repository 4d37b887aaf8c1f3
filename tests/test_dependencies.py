import ast
import importlib.metadata
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def test_whatever_the_package_imports_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for name, each in project["optional-dependencies"].items() if name != "dev"]
    lines = [line for each in (project["dependencies"], *extras) for line in each]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    imported = set()
    for path in ROOT.glob("fsl_jax/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if hasattr(node, "module") else [a.name for a in node.names]
                imported |= {name.split(".")[0] for name in names}
    owners = importlib.metadata.packages_distributions()
    for name in imported - sys.stdlib_module_names - {"fsl_jax"}:
        assert declared & set(map(canonicalize_name, owners.get(name, [name]))), name
