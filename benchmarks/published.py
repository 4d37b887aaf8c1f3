"""The papers' test accuracies, which the benchmarks set beside ours."""

from fsl_jax.apps.reproduce.papers import TABLES
from fsl_jax.apps.reproduce.runs import Run

# No table of `reproduce` has this row of Tian et al. (2020). Its intervals are left out.
_RFS_DISTILL = {"1-shot": (73.9, 0.0), "5-shot": (86.9, 0.0)}


def published(method: str, data: str) -> dict[str, tuple[float, float]]:
    """By measure, the accuracy and its interval. It is empty if no paper has that run."""
    if (method, data) == ("rfs_distill", "cifar_fs"):
        return _RFS_DISTILL
    rows = (row for table in TABLES.values() for row in table.rows if row.split == "test")
    own = (row for row in rows if row.paper and row.run.name == Run(method, data).name)
    return {row.measure: (float(row.paper), float(row.paper_ci95)) for row in own}
