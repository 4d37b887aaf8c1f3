"""A bounded store of what was computed from users' photos, which several runs may use at once.

It holds nothing that cannot be computed again. So a damaged one is rebuilt, and if it cannot be
read or written, the run goes on without it.
"""

import contextlib
import hashlib
import os
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fsl_jax import files
from fsl_jax.errors import log

MAX_BYTES = 2**31
_DAY = 86_400
_SETTLED_NS = 2 * 10**9  # Some file systems keep times to two seconds only.
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, used REAL, checksum INT, value BLOB);
    CREATE INDEX IF NOT EXISTS by_use ON entries (used);
"""


class Content(NamedTuple):
    """A file's SHA-256, and the state that the file was in when it was hashed."""

    path: str
    digest: bytes
    stamp: tuple[int, ...]

    def is_unchanged(self) -> bool:
        with contextlib.suppress(OSError):
            return _stamp(self.path) == self.stamp
        return False


def _stamp(path: str) -> tuple[int, ...]:
    """Every edit changes it, since a program that restores a file's mtime moves its ctime."""
    status = os.stat(path)  # noqa: PTH116 (a Path would double the time)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Cache:
    """Bytes by key, for any thread. `flush` writes them, and the least used make room."""

    def __init__(self, enabled: bool = True):
        self.enabled, self.path = enabled, files.cache_folder() / "photos.sqlite"
        self._database: sqlite3.Connection | None = None
        self._lock, self._unwritten, self._rebuilt = threading.Lock(), dict[bytes, bytes](), False

    def content_of(self, path: str) -> Content | None:
        """None if the cache is off or the file unreadable. A file is hashed again if it changes."""
        if not self.enabled:
            return None
        try:
            stamp, now = _stamp(path), time.time_ns()
            key = hashlib.sha256(repr((path, stamp)).encode()).digest()
            if not (digest := self.get(key)):
                with Path(path).open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256").digest()
                # A file that was changed just now could change again under the same stamp.
                if now - stamp[-1] > _SETTLED_NS:
                    self.put(key, digest)
        except OSError:
            return None
        return Content(path, digest, stamp)

    def get(self, key: bytes) -> bytes | None:
        with self._lock, self._tolerating_errors():
            if key in self._unwritten or not self.enabled:
                return self._unwritten.get(key)
            query = "SELECT used, checksum, value FROM entries WHERE key = ?"
            for used, checksum, value in self._connect().execute(query, (key,)).fetchall():
                if isinstance(value, bytes) and zlib.crc32(key + value) == checksum:
                    if used < time.time() - _DAY:  # Writing it again marks it as used.
                        self._unwritten[key] = value
                    return value
        return None

    def put(self, key: bytes, value: bytes) -> None:
        with self._lock:
            if self.enabled:
                self._unwritten[key] = value

    def flush(self) -> None:
        with self._lock, self._tolerating_errors():
            rows = [(k, time.time(), zlib.crc32(k + v), v) for k, v in self._unwritten.items()]
            if rows and self.enabled:
                with self._connect() as database:
                    database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", rows)
                    _make_room(database)
            self._unwritten.clear()

    def close(self) -> None:
        self.flush()
        with self._lock:
            self._disconnect()

    def _connect(self) -> sqlite3.Connection:
        if not self._database:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not self.path.exists():  # It may hold thumbnails, so it is for its owner alone.
                self.path.touch(mode=0o600)
            self._database = sqlite3.connect(self.path, timeout=30, check_same_thread=False)
            self._database.executescript(_SCHEMA)
        return self._database

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    @contextlib.contextmanager
    def _tolerating_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, TypeError, ValueError) as error:
            self._disconnect()
            damaged = not isinstance(error, OSError | sqlite3.OperationalError)
            # SQLite's most general error, here for a table that is not as we made it.
            damaged |= getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_ERROR
            if damaged and not self._rebuilt:
                self._rebuilt = True
                log.info(f"The cache {self.path} is damaged, so it is being rebuilt.")
                with contextlib.suppress(OSError):
                    self.path.unlink()
            else:
                self.enabled = False
                log.info(f"Going on without the cache {self.path}: {error}")


def _make_room(database: sqlite3.Connection) -> None:
    def pragma(name: str) -> int:
        return database.execute(f"PRAGMA {name}").fetchone()[0]

    oldest = "SELECT rowid FROM entries ORDER BY used LIMIT 64"
    while (pragma("page_count") - pragma("freelist_count")) * pragma("page_size") > MAX_BYTES:
        if not database.execute(f"DELETE FROM entries WHERE rowid IN ({oldest})").rowcount:
            break
