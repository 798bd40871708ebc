"""Opens diffusers' networks from their files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from diffusers.utils import logging

from vlrepro.data.hub import Pretrained, loading
from vlrepro.families.text_to_image.latent.published import weight_files


@contextmanager
def quietly() -> Iterator[None]:
    """It warns of every key that an older version wrote into a config."""
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def build_network(kind: Any, config: Mapping[str, Any]) -> Any:
    with quietly():
        return kind.from_config(dict(config))


def load_network(kind: Any, source: Pretrained, key: str) -> Any:
    """In float32. Missing weights are refused, not made up at random."""
    variant, _ = weight_files(source.folder)
    with loading(source, key), quietly():
        network, report = kind.from_pretrained(
            source.folder, use_safetensors=True, variant=variant, output_loading_info=True
        )
        if missing := sorted(report["missing_keys"]):
            raise ValueError(f"it lacks {len(missing)} weights, such as {missing[0]}")
    network.register_to_config(_name_or_path=source.label)  # or its copies would hold a path
    return network.float()
