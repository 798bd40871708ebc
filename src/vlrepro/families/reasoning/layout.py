"""The parts of a reasoner's model folder."""

from pathlib import Path

NETWORK, TEXT_ONLY, IMAGE_ENCODER, TOKENS = "network", "text_only", "image_encoder", "pieces"
TOKENIZER = Path(TOKENS, "tokenizer.json")
