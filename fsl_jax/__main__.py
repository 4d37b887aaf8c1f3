"""`python -m fsl_jax` is the `fsl-jax` command."""

import sys

from fsl_jax.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
