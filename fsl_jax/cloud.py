"""Paths in Cloud Storage, for which a failed request is never mistaken for a missing file."""

import contextlib
import errno
import fnmatch
import logging
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any, Self

from fsl_jax.errors import InputError, StorageError, brief

PREFIX = "gs://"


class CloudPath(PurePosixPath):
    """`gs://BUCKET/NAME`, with those of `Path`'s methods that workdirs and models need.

    gcsfs's own `isdir` and `isfile` answer False when the request fails, and so does every path
    class that is built on them. Here False means that the service listed no such name.
    """

    def __str__(self) -> str:
        return PREFIX + self._key

    def check_access(self) -> None:
        """Refuses a bucket that does not exist, or that the user may not list."""
        try:
            self.exists()
        except StorageError as error:
            cause = error.__cause__
            # These are gcsfs's forms of the statuses 400, 401 and 403.
            if getattr(cause, "code", None) in (400, 401) or str(cause).startswith(
                ("Bad Request", "Forbidden")
            ):
                raise InputError(f"{error} Check the name and your credentials.") from cause
            raise

    def exists(self) -> bool:
        return bool(self._entry_types())

    def is_dir(self) -> bool:
        return "directory" in self._entry_types()

    def is_file(self) -> bool:
        return "file" in self._entry_types()

    def iterdir(self) -> Iterator[Self]:
        inside = f"{self._key}/"
        for entry in self._starting_with(inside):
            # An empty object may stand for the folder itself, and gcsfs gives it another name.
            if entry["name"].startswith(inside):
                yield self / entry["name"].removeprefix(inside)

    def glob(self, pattern: str) -> Iterator[Self]:
        first, _, rest = pattern.partition("/")
        for path in self.iterdir():
            if fnmatch.fnmatchcase(path.name, first):
                yield from path.glob(rest) if rest else [path]

    def read_bytes(self) -> bytes:
        with self._request() as client:
            return client.cat_file(self._key)

    def write_bytes(self, content: bytes) -> None:
        """The object appears whole or not at all."""
        with self._request() as client:
            client.pipe_file(self._key, content)

    def rename(self, target: Self) -> None:
        """Renames a file. The copy is complete before the original is deleted."""
        target.write_bytes(self.read_bytes())
        self.unlink()

    def unlink(self) -> None:
        """A missing file is never an error, because a request is resent if its answer is lost."""
        self._delete(self._key)

    def rmtree(self) -> None:
        for entry in self._starting_with(inside := f"{self._key}/"):
            if entry["type"] == "file":
                self._delete(entry["name"])
            elif entry["name"].startswith(inside):
                (self / entry["name"].removeprefix(inside)).rmtree()
        self._delete(inside)

    @property
    def _key(self) -> str:
        return "/".join(self.parts[1:])

    def _delete(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._request() as client:
            client.rm_file(key)

    def _entry_types(self) -> set[str]:
        listed = self._starting_with(self._key)
        if "/" not in self._key:  # This is the bucket itself.
            return {"directory"}
        return {entry["type"] for entry in listed if entry["name"] == self._key}

    def _starting_with(self, start: str) -> list[dict[str, Any]]:
        bucket, _, prefix = start.partition("/")
        try:
            with self._request() as client:
                return client.ls(bucket, prefix=prefix, detail=True)
        except FileNotFoundError as error:
            raise InputError(f"cannot use {self}: there is no bucket named {bucket}.") from error

    @contextlib.contextmanager
    def _request(self) -> Iterator[Any]:
        from gcsfs.core import GCSFileSystem  # The import is slow.

        # gcsfs logs a traceback for each error that it also raises.
        logging.getLogger("gcsfs").setLevel(logging.CRITICAL)
        try:
            # Other hosts and runs write there too, so a listing must not be remembered.
            yield GCSFileSystem(use_listings_cache=False)
        except FileNotFoundError as error:
            raise FileNotFoundError(errno.ENOENT, "No such object", str(self)) from error
        except Exception as error:  # The errors of gcsfs and its libraries share no other base.
            raise StorageError(f"cannot reach {self} ({brief(error)}).") from error
