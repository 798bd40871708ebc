"""The params that `init` works out from a user's data."""

import hashlib
import textwrap
from collections.abc import Sequence
from typing import Any

from vlrepro.data.rows import Row
from vlrepro.errors import say
from vlrepro.families.text_to_image.settings import Params
from vlrepro.io.textfiles import tidy

_FEW_PICTURES = 1000
_PROMPTS = 8


def _prompts(rows: Sequence[Row], most_tokens: int) -> list[str]:
    """Held-out captions first. No caption has more tokens than characters, but for two."""
    width = max(most_tokens - 2, 1)
    captions = {tidy(text): row.split in ("valid", "test") for row in rows for text in row.captions}
    captions.pop("", None)
    order = sorted(
        captions,
        key=lambda text: (
            len(text) > width,
            not captions[text],
            hashlib.sha256(text.encode()).digest(),
        ),
    )
    return list(
        dict.fromkeys(textwrap.wrap(text[: 2 * width], width)[0] for text in order[:_PROMPTS])
    )


def prompts_for(rows: Sequence[Row], most_tokens: int) -> dict[str, Any]:
    return {"generate": {"prompts": found}} if (found := _prompts(rows, most_tokens)) else {}


def warn_of_few(pictures: int | None) -> None:
    if pictures and pictures < _FEW_PICTURES:
        say(
            f"With {pictures} pictures, expect a model that recalls them, and draws blots for "
            "other prompts. It takes a few thousand to draw new ones. To keep what a trained "
            "model can draw, start from it with --from."
        )


def suit_data(params: Params, rows: Sequence[Row], pictures: int | None) -> dict[str, Any]:
    """`rows` are the source's first usable ones. Its `pictures` are counted if that was all."""
    if not any(unet.train.init_from for unet in params.unets.values()):
        warn_of_few(pictures)
    return prompts_for(rows, params.text_encoder.max_pieces)
