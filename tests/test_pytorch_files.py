"""Our reader of `.pth` files, against what PyTorch was given to save."""

import argparse
import collections
import os

import numpy as np
import pytest

import fsl_jax
from fsl_jax.models.pytorch_files import read_checkpoint

torch = pytest.importorskip("torch")


@pytest.fixture(params=["zip", "before 1.6"])
def save(request, tmp_path):
    def write(content):
        path = tmp_path / "a.pth"
        torch.save(content, path, _use_new_zipfile_serialization=request.param == "zip")
        return path

    return write


@pytest.mark.parametrize(
    "dtype", ["float64", "float32", "float16", "bfloat16", "int64", "int32", "int8", "bool"]
)
def test_tensors_of_every_layout(dtype, save):
    whole = torch.from_numpy(np.random.default_rng(0).normal(0, 30, (2, 3, 4, 5)))
    whole = whole.to(getattr(torch, dtype))
    tensors = {
        "whole": whole,
        "view": whole[1:, ::2].transpose(0, 3),
        "channels_last": whole.to(memory_format=torch.channels_last),
        "expanded": whole[1, 2, 3].expand(7, 5),
        "scalar": whole[1, 1, 1, 1],
        "empty": torch.zeros(0, 3, dtype=whole.dtype),
        "parameter": torch.nn.Parameter(whole, requires_grad=False),
        "buffer": torch.nn.Buffer(whole),
        "marked": torch.nn.Parameter(whole, requires_grad=False),
    }
    tensors["marked"].note = "an attribute"
    for name, array in read_checkpoint(save(tensors)).items():
        assert array.dtype.name == dtype
        expected = tensors.pop(name).double().numpy()
        np.testing.assert_array_equal(array.astype(float), expected, name, strict=True)
    assert not tensors


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_other_objects_are_skipped_and_none_is_run(save, tmp_path):
    layer = torch.nn.BatchNorm1d(3)
    optimizer = torch.optim.SGD(layer.parameters(), lr=np.float64(0.1))
    others = [
        Trap(tmp_path / "trap"),
        argparse.Namespace(path=tmp_path, device=torch.device("cpu"), dtype=torch.float32),
        torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 2]).state_dict(),
        collections.defaultdict(list, loss=[np.ones(2)]),
        collections.deque([1, 2]),
        {b"bytes", 1j},
        torch.ones(2, dtype=torch.complex64),
        torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8),
        layer,
    ]
    content = read_checkpoint(save({"others": others, "epoch": 3, "model": layer.state_dict()}))
    assert (content["epoch"], content["model"]["weight"].tolist()) == (3, [1, 1, 1])
    assert not (tmp_path / "trap").exists()


def test_a_file_that_is_cut_short_is_refused(save, tmp_path):
    whole = (path := save({"model": {"weight": torch.ones(500)}})).read_bytes()
    for end in [*range(0, len(whole), 97), len(whole) - 1]:
        path.write_bytes(whole[:end])
        with pytest.raises(fsl_jax.InputError, match="damaged"):
            fsl_jax.convert(path, "cifar_fs", tmp_path / "model")


class View:
    def __init__(self, stored, offset, length, stride):
        self.arguments = torch.ones(stored)._typed_storage(), offset, (length,), (stride,)

    def __reduce__(self):
        return torch._utils._rebuild_tensor_v2, self.arguments


@pytest.mark.parametrize(
    "view",
    [(2, 0, 3, 1), (2, 1, 2, 1), (2, -1, 2, 1), (2, 0, 2, -1), (0, 0, 5, 1), (2, 0, 5, 2**60)],
)
def test_a_tensor_cannot_reach_outside_its_storage(view, save):
    assert read_checkpoint(save(View(2, 0, 2, 1))).tolist() == [1, 1]
    with pytest.raises(ValueError, match="outside its storage"):
        read_checkpoint(save(View(*view)))
