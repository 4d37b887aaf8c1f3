"""The forms in which the peer is timed."""

import dataclasses

import torch
from torch import Tensor, nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.benchmark = True  # As in the authors' code.


@dataclasses.dataclass(frozen=True)
class Form:
    layout: torch.memory_format
    tuned: bool  # bfloat16; on a GPU, also `torch.compile` and the fused optimiser.

    @property
    def compiled(self) -> bool:
        return self.tuned and DEVICE == "cuda"

    def place(self, network: nn.Module) -> nn.Module:
        return network.to(DEVICE, memory_format=self.layout)

    def images(self, images: Tensor) -> Tensor:
        """[..., 3, H, W] as [N, 3, H, W] on the device."""
        return images.flatten(0, -4).to(DEVICE, memory_format=self.layout, non_blocking=True)

    def autocast(self) -> torch.autocast:
        return torch.autocast(DEVICE, torch.bfloat16, enabled=self.tuned)


FORMS = {
    "plain": Form(torch.contiguous_format, tuned=False),
    "channels_last": Form(torch.channels_last, tuned=False),
    "tuned": Form(torch.channels_last, tuned=True),
}
