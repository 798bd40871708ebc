"""Small heads on a U-Net that make it learn sooner. `docs/text-to-image.md` explains each."""

from torch import Tensor, nn

from vlrepro.families.text_to_image.blocks import Modulation, unfold, zeroed
from vlrepro.nn.layers import Linear

TEACHER_WIDTH = 256  # of ResNet-18's third stage


class EarlyHead(nn.Module):
    """A weak prediction from the first blocks, for sampling to steer away from."""

    def __init__(self, width: int, context_width: int, patch_size: int) -> None:
        super().__init__()
        self.patch_size = patch_size
        self.modulate = Modulation(width, context_width)
        self.head = zeroed(Linear(width, 3 * patch_size**2))

    def forward(self, features: Tensor, summary: Tensor) -> Tensor:
        patches = self.head(self.modulate(features, summary))
        return unfold(patches, self.patch_size).permute(0, 3, 1, 2)


def projector(width: int) -> nn.Module:
    """From a U-Net's features to the teacher's."""
    hidden = TEACHER_WIDTH
    return nn.Sequential(Linear(width, hidden), nn.SiLU(), Linear(hidden, TEACHER_WIDTH))
