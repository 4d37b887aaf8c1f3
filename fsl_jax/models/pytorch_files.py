"""Reads what `torch.save` wrote, with NumPy arrays for tensors, and runs none of the file's code.

Checkpoints from before PyTorch 1.6 are not zip files, and PyTorch 2.16 cannot load them safely.
"""

import collections
import pickle
import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import jax.numpy as jnp
import numpy as np

_DTYPES = {
    "DoubleStorage": "float64",
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "ComplexDoubleStorage": "complex128",
    "ComplexFloatStorage": "complex64",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ShortStorage": "int16",
    "CharStorage": "int8",
    "ByteStorage": "uint8",
    "BoolStorage": "bool",
    "QInt32Storage": "int32",
    "QInt8Storage": "int8",
    "QUInt8Storage": "uint8",
    "UntypedStorage": "uint8",
}
# These functions give a tensor a role or a device, which an array does without.
_WRAPPERS = (
    "_rebuild_parameter",
    "_rebuild_parameter_with_state",
    "_rebuild_device_tensor_from_cpu_tensor",
)


def read_checkpoint(path: Path) -> Any:
    """Its dictionaries, lists, numbers and tensors. Any other object becomes an empty stand-in."""
    with path.open("rb") as file:
        is_zip = file.peek(2).startswith(b"PK")
        return _read_zip(file) if is_zip else _read_stream(file)


def _read_zip(file: IO[bytes]) -> Any:
    """One folder holds the pickle, and a file for each storage."""
    with zipfile.ZipFile(file) as archive:
        folder = archive.namelist()[0].partition("/")[0]
        content = (reader := _Unpickler(archive.open(f"{folder}/data.pkl"))).load()
        for key, storage in reader.storages.items():
            storage.fill(archive.open(f"{folder}/data/{key}"))
    return content


def _read_stream(file: IO[bytes]) -> Any:
    """Three pickles of a header, the content, the storages' keys, and then those storages."""
    for _ in range(3):
        _Unpickler(file).load()
    content = (reader := _Unpickler(file)).load()
    for key in _Unpickler(file).load():
        file.read(8)  # This is its length, which is known already.
        reader.storages[key].fill(file)
    return content


class _Storage(NamedTuple):
    """The memory that tensors are views of. It is filled once the pickle has been read."""

    memory: np.ndarray
    kind: str  # A key of `_DTYPES`, so that a file cannot ask for an array of pointers.

    def fill(self, file: IO[bytes]) -> None:
        self.memory[:] = np.frombuffer(file.read(self.memory.size), np.uint8, self.memory.size)


def _tensor(storage: _Storage, offset: int, shape: tuple, strides: tuple, *_: Any) -> np.ndarray:
    size = (dtype := jnp.dtype(_DTYPES[storage.kind])).itemsize
    # NumPy's own check lets an empty storage pass, and strides so large that they overflow.
    last = offset + sum((length - 1) * n for length, n in zip(shape, strides, strict=True))
    if min((offset, *strides)) < 0 or (all(shape) and last >= storage.memory.nbytes // size):
        raise ValueError("a tensor reaches outside its storage")
    return np.ndarray(shape, dtype, storage.memory, offset * size, [n * size for n in strides])


class _StandIn:
    """Takes whatever a pickle does to build an object, and keeps nothing."""

    def __init__(self, *_: Any):
        pass

    __setstate__ = __setitem__ = extend = __init__


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]):
        super().__init__(file, encoding="latin1")  # Python 2's strings may hold any bytes.
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        known = dict.fromkeys(_WRAPPERS, lambda tensor, *_: tensor) | {
            "OrderedDict": collections.OrderedDict,
            "_rebuild_tensor_v2": _tensor,
            "_rebuild_from_type_v2": lambda build, _, arguments, __: build(*arguments),
        }
        return name if name in _DTYPES else known.get(name, _StandIn)

    def persistent_load(self, reference: tuple) -> Any:
        if reference[0] == "module":  # The older format refers to a layer's class in this way.
            return _StandIn
        _, kind, key, _, count = reference[:5]
        memory = np.zeros(count * jnp.dtype(_DTYPES[kind]).itemsize, np.uint8)
        return self.storages.setdefault(key, _Storage(memory, kind))
