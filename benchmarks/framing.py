"""Measures the accuracy of `classify` with each way of making a photo square.

    python -m benchmarks.framing PHOTOS --model=hf:timm/resnet18.a1_in1k

PHOTOS holds a folder for each set, with a folder for each class. The last column moves the first
images of every class to the left or right edge of a grey 16:9 frame.
"""

import argparse
import functools
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import fsl_jax
from fsl_jax.data.decoding import open_rgb
from fsl_jax.data.images import centre_crop, squash

DRAWS, AT_EDGE = 200, 7
GREY = 124, 116, 104  # ImageNet's mean colour.


def middle_square(image: Image.Image, size: int) -> np.ndarray:
    """Crops as timm's own preprocessing does."""
    return centre_crop(image, size, int(size / 0.95), "bicubic")


def padded(image: Image.Image, size: int) -> np.ndarray:
    return np.asarray(ImageOps.pad(image, (size, size), Image.Resampling.LANCZOS, GREY))


def mirrored_square(image: Image.Image, size: int) -> np.ndarray:
    return middle_square(image, size)[:, ::-1]


def mirrored_zoom(image: Image.Image, size: int) -> np.ndarray:
    middle = ImageOps.crop(Image.fromarray(squash(image, size)), round(size / 10))
    return np.asarray(middle.resize((size, size), Image.Resampling.BICUBIC))[:, ::-1]


# The views whose features are averaged.
FRAMINGS = {
    "middle square": (middle_square,),
    "whole frame, padded": (padded,),
    "whole frame, squashed": (squash,),
    "middle square, and its mirror image": (middle_square, mirrored_square),
    "squashed, and its middle 80% mirrored": (squash, mirrored_zoom),
}


def at_edge(image: Image.Image, right: bool) -> Image.Image:
    frame = Image.new("RGB", (768, 432), GREY)
    image = ImageOps.contain(image, (256, 256))
    frame.paste(image, (right * (frame.width - image.width), (frame.height - image.height) // 2))
    return frame


def accuracy(features: np.ndarray, labels: np.ndarray, shots: int) -> float:
    """Classifies among all classes at once, by the angle to the centred class means."""
    rng, right = np.random.RandomState(0), []
    rows = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    for _ in range(DRAWS):
        support = np.array([rng.permutation(each)[:shots] for each in rows])
        x = features - features[support].mean(axis=(0, 1))
        x /= np.linalg.norm(x, axis=1, keepdims=True).clip(min=1e-12)
        means = x[support].mean(axis=1)
        answers = (x @ means.T / np.linalg.norm(means, axis=1).clip(min=1e-12)).argmax(axis=1)
        right.append(np.delete(answers == labels, support.ravel()).mean())
    return 100 * float(np.mean(right))


def embed(model, images: list[Image.Image], view) -> np.ndarray:
    size = model.preprocessing.image_size
    return model.embed(np.stack([view(image, size) for image in images]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--model", default="hf:timm/resnet18.a1_in1k")
    args = parser.parse_args()
    model, sets = fsl_jax.load_model(args.model), sorted(args.photos.glob("*/"))
    images, labels, places, set_numbers = [], [], [], []
    for set_number, folder in enumerate(sets):
        for label, class_folder in enumerate(sorted(folder.glob("*/"))):
            for place, path in enumerate(sorted(class_folder.iterdir())):
                images.append(open_rgb(str(path)))
                labels.append(label)
                places.append(place)
                set_numbers.append(set_number)
    labels, set_numbers, first = np.array(labels), np.array(set_numbers), np.array(places) < AT_EDGE
    moved = [at_edge(images[row], places[row] % 2) for row in np.flatnonzero(first)]

    def scores(features: np.ndarray, labels: np.ndarray, set_numbers: np.ndarray) -> np.ndarray:
        parts = [(features[set_numbers == n], labels[set_numbers == n]) for n in range(len(sets))]
        return np.array([[accuracy(*part, shots) for shots in (1, 5)] for part in parts])

    print("| Framing", *(each.name for each in sets), "Mean", "At the edge |", sep=" | ")
    print("|---" * (len(sets) + 3) + "|")
    features = functools.cache(lambda view, edge: embed(model, moved if edge else images, view))
    for framing, views in FRAMINGS.items():
        plain = scores(sum(features(view, False) for view in views), labels, set_numbers)
        edge = scores(
            sum(features(view, True) for view in views), labels[first], set_numbers[first]
        )
        cells = ("{:.1f} / {:.1f}".format(*each) for each in (*plain, plain.mean(0), edge.mean(0)))
        print(f"| {framing}", *cells, sep=" | ", end=" |\n", flush=True)


if __name__ == "__main__":
    main()
