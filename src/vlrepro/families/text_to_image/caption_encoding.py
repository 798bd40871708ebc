"""Runs a frozen text encoder over every caption, once, and puts it in the model folder."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from vlrepro.data.encoded import write_encoded
from vlrepro.data.settings import TextEncoderSettings
from vlrepro.data.text_encoder import KEY, TextEncoder
from vlrepro.engine.device import claim_device, memory_advice
from vlrepro.engine.sharing import everywhere
from vlrepro.errors import say
from vlrepro.families.text_to_image.stages import TEXT_ENCODER
from vlrepro.io.layout import PREPARED


def encode_captions(
    kind: type[TextEncoder],
    settings: TextEncoderSettings,
    folder: Path,
    first: Callable[[TextEncoder], None],
) -> Counter[str]:
    """`first` gets the encoder before the long work. Returns what `write_encoded` does."""
    source = kind.find(settings.model, f"params.yaml: {KEY}")
    advice = f"Lower text_encoder.batch_size (now {settings.batch_size}), or use a smaller model."
    with memory_advice(advice):
        encoder = everywhere(kind, source, settings.max_pieces, claim_device(), settings.precision)
        first(encoder)
        losses = write_encoded(PREPARED, folder, encoder, settings)
        if count := losses["too_long"]:
            say(f"{count} captions were cut to text_encoder.max_pieces, {settings.max_pieces}.")
        if count := losses["unknown_characters"]:
            say(
                f"{count} captions have characters that this encoder cannot read. "
                "If they matter, choose a multilingual one, such as google/mt5-small."
            )
        encoder.save(TEXT_ENCODER, settings.copy_weights)
    return losses
