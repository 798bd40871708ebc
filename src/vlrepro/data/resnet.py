"""ResNets that timm has trained, as torchvision's modules, whose keys they are stored under."""

from safetensors.torch import load_file
from torch import nn

from vlrepro.data.hub import find_pretrained, loading
from vlrepro.errors import UserError


def load_timm_weights(
    resnet: nn.Module, architecture: str, reference: str, key: str, other_fix: str = ""
) -> str:
    """All but the classifier's. Returns their name for reports."""
    source = find_pretrained(reference, key)
    with loading(source, key):
        if not (path := source.folder / "model.safetensors").is_file():
            raise ValueError(f"it has no {path.name}")
        weights = {name: w for name, w in load_file(path).items() if not name.startswith("fc.")}
    try:
        resnet.load_state_dict(weights)
    except RuntimeError:
        raise UserError(
            f"{key} is {reference}, which is not timm's {architecture}. "
            f"Name one such as timm/{architecture}.a1_in1k{other_fix}."
        ) from None
    return source.label
