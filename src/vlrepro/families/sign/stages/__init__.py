"""The sign pipeline's stages."""

from vlrepro.io.layout import REPORTS

SENTENCES = REPORTS / "sentences"
