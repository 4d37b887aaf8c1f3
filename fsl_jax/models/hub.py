"""Fetches models from the Hugging Face Hub: pretrained ones, and those that this package exported.

Only descriptions, safetensors weights and a tokenizer's JSON are fetched, so no code or pickle is.
"""

import functools
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fsl_jax import files
from fsl_jax.errors import InputError, brief, log
from fsl_jax.models.pretrained import KNOWN, needed_files

PREFIX = "hf:"
_EXPORTED = {"model.json": "weights.safetensors", "model/model.json": "model/weights.safetensors"}


def download(name: str) -> Path:
    """Fetches `hf:OWNER/NAME[@REVISION]`, and returns its folder in the Hub's cache.

    A pretrained model that is in the cache is used as it is. For an exported one, which its owner
    may well upload again, the Hub is asked first.
    """
    from huggingface_hub import HfApi, snapshot_download  # The import is slow.

    repository, _, revision = name.removeprefix(PREFIX).partition("@")
    options: dict[str, Any] = {"revision": revision or None}
    if cached := _cached_pretrained(name, repository, options):
        return cached
    failure, sizes = None, {}
    try:  # `snapshot_download` asks this too, but would wait for the answer without a time limit.
        info = HfApi().model_info(repository, timeout=10, files_metadata=True, **options)
        sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
    except Exception as error:  # The errors of the client and of the network share no other base.
        failure, options["local_files_only"] = error, True
    fetch = functools.partial(snapshot_download, repository, **options)
    try:
        # The descriptions come first, so that no weights are fetched for a model that we refuse.
        root = Path(fetch(allow_patterns=["config.json", *_EXPORTED], tqdm_class=_NoProgressBar))
        if needed := _needed(name, root):
            if missing := [file for file in needed if not (root / file).is_file()]:
                if size := sum(sizes.get(file, 0) for file in missing):
                    log.info(f"Downloading {name} ({size / 1e6:,.0f} MB), once only.")
                fetch(allow_patterns=missing)
            if (root / needed[0]).is_file():
                return (root / needed[0]).parent
    except InputError:
        raise
    except Exception as error:
        failure = failure or error
    if failure and _is_outage(failure):
        raise ConnectionError(f"cannot fetch {name} ({brief(failure)}). Check the connection.")
    raise InputError(
        f"cannot fetch {name}. Check the name, and that you may read it. It must be a model folder "
        f"of fsl-jax, or one safetensors file of {KNOWN}."
    )


def pinned(name: str, folder: Path) -> str:
    """A name that will always give the model which `download(name)` has put in `folder`."""
    commit = next(each.name for each in (folder, folder.parent) if each.parent.name == "snapshots")
    return f"{name.partition('@')[0]}@{commit}"


def _needed(name: str, root: Path) -> list[str]:
    """The files that a repository's descriptions call for, with the weights first."""
    for description, weights in _EXPORTED.items():
        if (root / description).is_file():
            return [weights]
    config = root / "config.json"
    return needed_files(name, files.read_json(config)) if config.is_file() else []


def _cached_pretrained(name: str, repository: str, options: dict[str, Any]) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(repository, "config.json", **options)
        if not isinstance(config, str):
            return None
        needed, root = needed_files(name, files.read_json(Path(config))), Path(config).parent
    except ValueError:  # The download will say what is wrong.
        return None
    return root if needed and all((root / file).is_file() for file in needed) else None


def _is_outage(error: Exception) -> bool:
    """Whether the network or the Hub is at fault, and not the name that the user gave."""
    from huggingface_hub.errors import OfflineModeIsEnabled

    if (response := getattr(error, "response", None)) is not None:
        return response.status_code >= 500 or response.status_code in (408, 429)
    return not isinstance(error, ValueError | LookupError | OfflineModeIsEnabled)


class _NoProgressBar(tqdm):
    __init__ = functools.partialmethod(tqdm.__init__, disable=True)
