"""Fetches CIFAR-100 through tensorflow-datasets, without TensorFlow.

TFDS's own `cifar100` builder needs TensorFlow to unpack and encode the images, so only its
download manager is used, which verifies the archive's checksum. We read the archive ourselves.
"""

import shutil
from pathlib import Path

from fsl_jax import files
from fsl_jax.errors import InputError
from fsl_jax.scratch import scratch_folder

CIFAR100_URL = "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz"


def fetch_cifar100(data_dir: Path) -> Path:
    """The binary archive in `data_dir/downloads`, downloaded unless it is there."""
    archive = data_dir / "downloads" / "cifar-100-binary.tar.gz"
    if archive.exists():
        return archive

    import requests
    from tensorflow_datasets import download  # Slow to import.
    from tensorflow_datasets.core.download.download_manager import NonMatchingChecksumError

    files.make_folder(archive.parent)
    try:
        # Offline, TFDS would retry for minutes before it said anything.
        requests.head(CIFAR100_URL, timeout=10)
        with scratch_folder(data_dir) as scratch:
            manager = download.DownloadManager(
                download_dir=scratch, force_checksums_validation=True
            )
            shutil.move(manager.download(CIFAR100_URL), archive)
    except (requests.RequestException, download.DownloadError, NonMatchingChecksumError) as error:
        raise InputError(
            f"CIFAR-100 is not in {data_dir} and could not be downloaded ({type(error).__name__}). "
            f"Fetch {CIFAR100_URL} elsewhere and save it as {archive}, "
            "or give any copy to `fsl-jax prepare` with `source`."
        ) from error
    return archive
