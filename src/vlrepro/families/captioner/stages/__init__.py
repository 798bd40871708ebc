"""The captioner pipeline's stages."""

from pathlib import Path

from vlrepro.families.captioner import layout
from vlrepro.io.layout import MODELS, REPORTS

BENCHMARKS, COMPARISONS = Path("data/benchmarks"), Path("data/comparisons")
CAPTIONS = REPORTS / "captions.jsonl"
DECODER, TEXT = MODELS / layout.DECODER, MODELS / layout.TEXT
IMAGE_ENCODER = MODELS / layout.IMAGE_ENCODER
