"""Where things lie in a project. Stages run in its folder."""

from pathlib import Path

RAW, PREPARED, ENCODED = Path("data/raw"), Path("data/prepared"), Path("data/encoded")
LINKS, MODELS, REPORTS = Path("data/links"), Path("models"), Path("reports")
EVALUATION_FIGURES, SAMPLE_FIGURES = REPORTS / "figures/evaluate", REPORTS / "figures/generate"
FINGERPRINTS, MODEL_CODE = Path(".fingerprints"), MODELS / "code"
SETUPS = Path("setups.jsonl")  # the machine and the packages that each stage ran with
WATCHED, RESCUED = Path(".watched"), Path("rescued")  # for a user's files among the outputs
LAST_MODEL = Path("work/model")  # the last whole one, while DVC rewrites models/
# In a training run's folder. The draft is all of a model but the weights being trained.
RUN_RECORD, BEST_CHECKPOINT, DRAFT = "run.json", "best.pt", "draft"
OUTPUTS = (
    ".fingerprints",
    "data/raw",
    "data/prepared",
    "data/encoded",
    "data/benchmarks",
    "data/comparisons",
    "data/codes",
    "data/links",
    "models",
    "reports",
)


def checkpoint_name(step: int) -> str:
    return f"step-{step:09d}.pt"


def checkpoints_in(folder: Path) -> dict[int, Path]:
    """By step, oldest first."""
    paths = sorted(folder.glob(f"step-{'[0-9]' * 9}.pt"))
    return {int(path.stem.removeprefix("step-")): path for path in paths}


def runs_in(stage: Path) -> list[Path]:
    """The folders of a stage's training runs, without the link to the latest."""
    return sorted(p.parent for p in stage.glob(f"*/{RUN_RECORD}") if not p.parent.is_symlink())
