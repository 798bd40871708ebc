"""What all stages share. DVC runs each as `python -m`, in the project's folder."""

import sys
from importlib.util import find_spec
from pathlib import Path

import vlrepro.stopping  # noqa: F401  It notes who started the stage, before the slow imports.
from vlrepro.startup import before_imports

RAW, PREPARED, ENCODED = Path("data/raw"), Path("data/prepared"), Path("data/encoded")
LINKS, MODELS, REPORTS = Path("data/links"), Path("models"), Path("reports")
EVALUATION_FIGURES, SAMPLE_FIGURES = REPORTS / "figures/evaluate", REPORTS / "figures/generate"
OUTPUTS = (
    "data/raw",
    "data/prepared",
    "data/encoded",
    "data/benchmarks",
    "data/codes",
    "data/links",
    "models",
    "reports",
)


def begin_stage(*own_packages: str) -> None:
    """DVC runs whichever `python` is on the PATH, even when it was itself called by full path."""
    names = ("torch", "mlflow", "pydantic", *own_packages)
    if missing := [name for name in names if find_spec(name) is None]:
        raise SystemExit(
            f"Error: {sys.executable} lacks {', '.join(missing)}. Activate the environment that "
            "vlrepro is installed in (`source .venv/bin/activate`), or run `make repro`."
        )
    before_imports()
