"""DINOv2 from image files to features, in transformers, ONNX Runtime or OpenVINO.

    python -m benchmarks.peer.embedding export MODEL FILE.onnx
    python -m benchmarks.peer.embedding float32|bfloat16 MODEL IMAGES FILE.npz
    python -m benchmarks.peer.embedding onnxruntime|openvino FILE.onnx IMAGES FILE.npz

Each form imports only what it needs. All decode in threads, ahead of the network, and with
Pillow's `draft`, as a careful user would.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

SIDE = 224
_MEAN, _STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
_CORES = len(os.sched_getaffinity(0))

Embed = Callable[[np.ndarray], np.ndarray]


def read(path: Path) -> np.ndarray:
    image = Image.open(path)
    image.draft("RGB", (2 * SIDE, 2 * SIDE))
    pixels = np.asarray(image.convert("RGB").resize((SIDE, SIDE), Image.Resampling.LANCZOS))
    return ((pixels / np.float32(255) - _MEAN) / _STD).transpose(2, 0, 1)


def class_token(name: str):
    import torch
    from transformers import AutoModel

    class ClassToken(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = AutoModel.from_pretrained(name, local_files_only=True)

        def forward(self, images):
            return self.model(images).last_hidden_state[:, 0]

    return ClassToken().eval()


def pytorch(name: str, dtype: str) -> tuple[Embed, int]:
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = class_token(name).to(device, getattr(torch, dtype))

    @torch.inference_mode()
    def embed(images: np.ndarray) -> np.ndarray:
        inputs = torch.from_numpy(images).to(device, getattr(torch, dtype))
        return network(inputs).float().cpu().numpy()

    return embed, 64 if device == "cuda" else 4


def onnxruntime(file: str) -> tuple[Embed, int]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = _CORES
    session = onnxruntime.InferenceSession(file, options)
    return lambda images: session.run(None, {"images": images})[0], 2


def openvino(file: str) -> tuple[Embed, int]:
    """Compiles for one image at a time, with a stream on each core, and keeps what it compiled."""
    sys.modules["openvino_telemetry"] = None  # It then sends no usage data.
    import openvino

    core = openvino.Core()
    model = core.read_model(file)
    model.reshape([1, 3, SIDE, SIDE])
    settings = {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": _CORES, "CACHE_DIR": f"{file}.d"}
    queue, rows = openvino.AsyncInferQueue(core.compile_model(model, "CPU", settings)), {}
    queue.set_callback(lambda request, n: rows.update({n: request.get_output_tensor().data.copy()}))

    def embed(images: np.ndarray) -> np.ndarray:
        for number, image in enumerate(images):
            queue.start_async(image[None], number)
        queue.wait_all()
        return np.concatenate([rows[number] for number in range(len(images))])

    return embed, 32


def export(name: str, file: str) -> None:
    import torch

    example, axes = torch.zeros(2, 3, SIDE, SIDE), {"images": {0: "batch"}}
    torch.onnx.export(
        class_token(name), (example,), file, input_names=["images"], dynamic_axes=axes, dynamo=False
    )


def main(form: str, model: str, *paths: str) -> None:
    if form == "export":
        return export(model, *paths)
    images, output = paths
    runtimes = {"onnxruntime": onnxruntime, "openvino": openvino}
    embed, batch = runtimes[form](model) if form in runtimes else pytorch(model, form)
    files = sorted(Path(images).iterdir())
    with ThreadPoolExecutor(min(_CORES, 8)) as pool:
        decoded = pool.map(read, files)
        batches = (
            np.stack([next(decoded) for _ in files[start : start + batch]])
            for start in range(0, len(files), batch)
        )
        np.savez(output, features=np.concatenate([embed(each) for each in batches]))


if __name__ == "__main__":
    main(*sys.argv[1:])
