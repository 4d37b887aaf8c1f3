"""Says which folders make up the package; pyproject.toml has everything else."""

from setuptools import find_packages, setup

# The link fsl_jax/configs serves a checkout. Builds read configs/ itself, so that they also work
# where git does not keep links.
setup(
    packages=sorted({*find_packages(include=["fsl_jax", "fsl_jax.*"]), "fsl_jax.configs"}),
    package_dir={"fsl_jax": "fsl_jax", "fsl_jax.configs": "configs"},
)
