"""Where things lie in a project. Stages run in its folder."""

from pathlib import Path

RAW, PREPARED, ENCODED = Path("data/raw"), Path("data/prepared"), Path("data/encoded")
LINKS, MODELS, REPORTS = Path("data/links"), Path("models"), Path("reports")
EVALUATION_FIGURES, SAMPLE_FIGURES = REPORTS / "figures/evaluate", REPORTS / "figures/generate"
FINGERPRINTS, MODEL_CODE = Path(".fingerprints"), MODELS / "code"
OUTPUTS = (
    ".fingerprints",
    "data/raw",
    "data/prepared",
    "data/encoded",
    "data/benchmarks",
    "data/codes",
    "data/links",
    "models",
    "reports",
)
