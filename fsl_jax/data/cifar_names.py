"""Names for CIFAR-100's classes where a copy only numbers them."""

from collections.abc import Mapping

from fsl_jax.data.class_splits import CIFAR100_NAMES
from fsl_jax.data.formats import Label

# For each of CIFAR100_NAMES, the start of the smallest SHA-256 among the class's images.
_SMALLEST_HASHES = """
    00546a42 015afa40 0063c62b 008f804e 000a6c10 003b0637 0002b72c 0010cd29 0089cd44 005c1655
    00697bb7 0018fcff 0010dc85 000e302a 00cffaca 0058e814 008ba275 002040d4 00d7eb94 000cd436
    001ae8aa 00160358 008ceff9 00081c5e 00505e0e 00f57c08 000cdcfc 00029184 00444450 0021170d
    0019b6bc 01204e52 013b30a5 00a7f6f6 000017e5 00405cfd 0002411a 002b2ca1 00b849dd 026a7c22
    0091cf25 001f15f5 00610540 014afec3 00008d1c 000c9a02 024f6b1b 00296212 00b441a4 006e0dfa
    00bbacaf 001daba7 00202123 001827b3 00aa7812 000f42c8 00334931 003f977e 003e9380 00bcaae6
    00332ec2 01bcda55 008e4ae8 002a547e 000177c1 001411bd 000b665c 00ea3ca4 00858199 00197ffb
    0052a17c 003f030c 000b7c85 0081bb72 00b9f13b 001935b3 0016c3b5 00624305 00374a00 00d734a5
    0055f207 0019286a 00c2412d 0086423c 00971ea5 00009058 000ce670 000bb6d6 00171dce 010134ba
    000cb32e 007ba55b 00373c2f 00382c57 00ada23a 002ba39c 004cbbf2 004144f3 0146b685 005e29fe
"""
_NAME_OF_HASH = dict(zip(_SMALLEST_HASHES.split(), CIFAR100_NAMES, strict=True))


def name_classes(smallest: Mapping[Label, bytes], expected: list[str]) -> dict[Label, str] | None:
    """Names a split's numbered classes by the `smallest` SHA-256 among the images of each.

    A partial copy may lack those images. Its numbers are then taken for CIFAR-100's own, provided
    that this gives exactly the `expected` names.
    """
    names = {label: _NAME_OF_HASH.get(digest.hex()[:8], "") for label, digest in smallest.items()}
    if all(names.values()):
        return names
    if set(smallest) == set(map(CIFAR100_NAMES.index, expected)):
        return {label: CIFAR100_NAMES[int(label)] for label in smallest}
    return None
