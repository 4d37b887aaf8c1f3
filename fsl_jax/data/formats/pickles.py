"""Reads pickles of plain data and arrays, without running their code or holding their pixels.

tieredImageNet's largest pickle has several GB, and an unpickler keeps every string that it has
read. So long strings go to a scratch file, from which arrays are read when they are wanted.
"""

import functools
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

_LONG = 1024  # Strings of more bytes than this go to the scratch file.
_STRINGS = (pickle.STRING, pickle.BINSTRING, pickle.UNICODE, pickle.BINUNICODE, pickle.BINUNICODE8)
_BYTES = (pickle.BINBYTES, pickle.BINBYTES8, pickle.BYTEARRAY8)


class _Spilled(NamedTuple):
    """Where a long string is in the scratch file."""

    file: IO[bytes]
    start: int
    size: int


class Array:
    """A pickled array. `np.asarray` reads it."""

    def __init__(self, *_: Any):
        self.shape: tuple[int, ...] = ()

    def __setstate__(self, state: tuple) -> None:
        _, self.shape, self._dtype, self._fortran, self._content = state

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        content = self._content
        if isinstance(content, list):
            return np.array(content, object)
        if isinstance(content, _Spilled) and content.size > 2**24:
            content = np.memmap(content.file, np.uint8, "r", content.start, content.size)
        elif isinstance(content, _Spilled):
            content = os.pread(content.file.fileno(), content.size, content.start)
        flat = np.frombuffer(_encode(content), self._dtype)
        return flat.reshape(self.shape, order="F" if self._fortran else "C")


def _from_buffer(content: Any, dtype: np.dtype, shape: tuple[int, ...], order: str, *_: Any) -> Any:
    if order not in "CF":
        raise ValueError("an array's axes are permuted")
    array = Array()
    array.__setstate__((1, shape, dtype, order == "F", content))
    return array


def _encode(content: Any, _: str = "latin1") -> Any:
    """Python 2's strings, and Python 3's bytes under old protocols, come as Latin-1 text."""
    return content.encode("latin1") if isinstance(content, str) else content


_ALLOWED = {
    ("_codecs", "encode"): _encode,
    ("numpy", "dtype"): np.dtype,
    ("numpy", "ndarray"): Array,
    ("numpy._core.multiarray", "_reconstruct"): Array,
    ("numpy._core.multiarray", "scalar"): lambda dtype, x: np.frombuffer(_encode(x), dtype).item(),
    ("numpy._core.numeric", "_frombuffer"): _from_buffer,
}


# This extends the pure-Python unpickler, because the C one has no way to override an opcode.
class _Unpickler(pickle._Unpickler):
    stack: list[Any]

    def __init__(self, file: IO[bytes], scratch: IO[bytes]):
        super().__init__(file, encoding="latin1")
        self._file, self._scratch = file, scratch
        self.dispatch = dict(self.dispatch)  # type: ignore[misc]
        for (code,) in _STRINGS + _BYTES:
            self.dispatch[code] = functools.partial(_Unpickler._spill, load=self.dispatch[code])
        self.dispatch[pickle.READONLY_BUFFER[0]] = lambda _: None

    def _spill(self, load: Callable[[Any], None]) -> None:
        load(self)
        if len(self.stack[-1]) > _LONG:
            start = self._scratch.seek(0, os.SEEK_END)
            size = self._scratch.write(_encode(self.stack.pop()))
            self.stack.append(_Spilled(self._scratch, start, size))

    def find_class(self, module: str, name: str) -> Any:
        key = module.replace("numpy.core.", "numpy._core."), name  # NumPy 2 renamed the module.
        if key not in _ALLOWED:
            self._file.seek(-1, os.SEEK_END)
            if self._file.read() != pickle.STOP:  # A cut-off file can end in half a name.
                raise EOFError
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return _ALLOWED[key]


def load_plain(path: Path, scratch: IO[bytes]) -> Any:
    """A pickle's content. Its arrays can be read while `scratch` is open; its keys are `str`."""
    with path.open("rb") as file:
        try:
            content = _Unpickler(file, scratch).load()
        except KeyError as error:
            raise pickle.UnpicklingError("it is another kind of file") from error
    scratch.flush()
    return {text(k): v for k, v in content.items()} if isinstance(content, dict) else content


def text(name: Any) -> str:
    return name.decode("latin1") if isinstance(name, bytes) else str(name)
