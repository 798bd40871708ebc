"""The sign pipeline's stages."""

from vlrepro.stages import REPORTS, begin_stage

SENTENCES = REPORTS / "sentences"

begin_stage("jiwer", "sacrebleu", "transformers")
