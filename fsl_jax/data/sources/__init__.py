"""A file per format. Readers return images by class, in any order."""

import numpy as np

ImagesByClass = dict[str, np.ndarray]  # uint8 RGB, [N, H, W, 3].
ImagesBySplit = dict[str, ImagesByClass]


def group_by_class(images: np.ndarray, labels: np.ndarray, names: list[str]) -> ImagesByClass:
    """Sorts out images whose `labels` index `names`. A class without images is left out."""
    return {names[label]: images[labels == label] for label in np.unique(labels)}
