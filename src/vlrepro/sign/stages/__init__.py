"""The sign pipeline's stages."""

from vlrepro.stages import REPORTS, require_packages

SENTENCES = REPORTS / "sentences"

require_packages("jiwer", "sacrebleu", "transformers")
