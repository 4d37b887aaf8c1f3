"""Reads pickles of plain data and NumPy arrays, without letting them run code."""

import io
import pickle
from typing import Any

_ALLOWED = {
    ("_codecs", "encode"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")  # Its name before NumPy 2.
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"a pickle asks to run {module}.{name}")
        return super().find_class(module, name)


def load_plain(content: bytes) -> Any:
    # Latin-1 reads Python 2's arrays, and gives str keys for both Pythons' files.
    return _Unpickler(io.BytesIO(content), encoding="latin1").load()
