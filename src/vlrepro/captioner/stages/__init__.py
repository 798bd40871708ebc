"""The captioner pipeline's stages."""

from pathlib import Path

from vlrepro.captioner import layout
from vlrepro.stages import MODELS, begin_stage

BENCHMARKS = Path("data/benchmarks")
DECODER, TEXT = MODELS / layout.DECODER, MODELS / layout.TEXT
IMAGE_ENCODER = MODELS / layout.IMAGE_ENCODER

begin_stage("spacy")
