"""What `init` derives from a user's data for either variant: prompts, and a warning."""

import hashlib
import textwrap
from collections.abc import Sequence
from typing import Any

from vlrepro.data.rows import Row
from vlrepro.errors import say
from vlrepro.io.textfiles import tidy

_FEW_IMAGES = 1000
_PROMPT_COUNT = 8


def prompts_for(rows: Sequence[Row], max_tokens: int) -> dict[str, Any]:
    """Return the change to params that takes `generate.prompts` from the rows' captions.

    Captions that fit the text encoder come first, and among those the held-out ones.
    """
    width = max(max_tokens - 2, 1)  # no text has more tokens than characters, but for two
    is_held_out = {
        tidy(caption): row.split in ("valid", "test") for row in rows for caption in row.captions
    }
    is_held_out.pop("", None)

    def rank(caption: str) -> tuple[bool, bool, bytes]:
        digest = hashlib.sha256(caption.encode()).digest()
        return len(caption) > width, not is_held_out[caption], digest

    chosen = sorted(is_held_out, key=rank)[:_PROMPT_COUNT]
    prompts = dict.fromkeys(textwrap.wrap(caption[: 2 * width], width)[0] for caption in chosen)
    return {"generate": {"prompts": list(prompts)}} if prompts else {}


def warn_of_few(image_count: int | None) -> None:
    """Warn if there are too few images to train a model from random weights."""
    if image_count and image_count < _FEW_IMAGES:
        say(
            f"With {image_count} pictures, expect a model that recalls them, and draws blots for "
            "other prompts. It takes a few thousand to draw new ones. To keep what a trained "
            "model can draw, start from it with --from."
        )
