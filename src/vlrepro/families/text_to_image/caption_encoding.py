"""Runs a frozen text encoder over every caption, once, and puts it in the model folder."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from vlrepro.data.encoded import write_encoded
from vlrepro.data.settings import TextEncoderSettings
from vlrepro.engine.device import claim_device, memory_advice
from vlrepro.engine.sharing import everywhere
from vlrepro.errors import say, some_of
from vlrepro.families.text_to_image.stages import TEXT_ENCODER
from vlrepro.io.layout import PREPARED
from vlrepro.pretrained.text_encoders import KEY, TextEncoder


def encode_captions(
    kind: type[TextEncoder],
    settings: TextEncoderSettings,
    folder: Path,
    first: Callable[[TextEncoder, list[int]], None],
) -> Counter[str]:
    """Run `write_encoded`. Before its long work, `first` gets the encoder and the cut's tally."""
    source = kind.find(settings.model, f"params.yaml: {KEY}")
    advice = f"Lower text_encoder.batch_size (now {settings.batch_size}), or use a smaller model."
    with memory_advice(advice):
        encoder = everywhere(kind, source, settings.max_pieces, claim_device(), settings.precision)
        losses = write_encoded(PREPARED, folder, encoder, settings, partial(first, encoder))
        if count := losses["too_long"]:
            say(f"{count} captions were cut to text_encoder.max_pieces, {settings.max_pieces}.")
        if unknown := encoder.unknown_in_captions:
            say(
                f"{losses['unknown_characters']} captions have characters that this encoder reads "
                f"as one unknown sign, as it will in prompts: {some_of(unknown)}. "
                "If they matter, choose a multilingual one, such as google/mt5-small."
            )
        encoder.save(TEXT_ENCODER, settings.copy_weights)
    return losses
