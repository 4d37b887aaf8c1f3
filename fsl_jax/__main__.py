"""`python -m fsl_jax` is the `fsl-jax` command."""

from fsl_jax.cli.main import run

if __name__ == "__main__":
    run()
