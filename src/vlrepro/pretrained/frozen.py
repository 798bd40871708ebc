"""Opens diffusers' networks from their files."""

from collections.abc import Mapping
from typing import Any

from diffusers.utils import logging

from vlrepro.pretrained.hub import Pretrained, loading, quiet
from vlrepro.pretrained.pipelines import weight_files


def build_network(kind: Any, config: Mapping[str, Any]) -> Any:
    with quiet(logging):  # it warns of every key that an older version wrote
        return kind.from_config(dict(config))


def load_network(kind: Any, source: Pretrained, key: str) -> Any:
    """In float32. Missing weights are refused, not made up at random."""
    variant, _ = weight_files(source.folder)
    with loading(source, key), quiet(logging):
        network, report = kind.from_pretrained(
            source.folder, use_safetensors=True, variant=variant, output_loading_info=True
        )
        if missing := sorted(report["missing_keys"]):
            raise ValueError(f"it lacks {len(missing)} weights, such as {missing[0]}")
    network.register_to_config(_name_or_path=source.label)  # or its copies would hold a path
    return network.float()
