"""`reports/metrics.json`, as every family writes it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vlrepro.config.schema import flatten
from vlrepro.io.files import write_json


def rounded(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: rounded(item) for key, item in value.items()}
    return float(f"{value:.5g}") if isinstance(value, float) else value


def write_metrics(folder: Path, metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Returns them as they were written."""
    written = rounded(metrics)
    write_json(folder / "metrics.json", written)
    return written


def read_metrics(folder: Path) -> dict[str, Any]:
    path = folder / "metrics.json"
    return json.loads(path.read_bytes()) if path.is_file() else {}


def print_metrics(metrics: Mapping[str, Any]) -> None:
    for name, value in flatten(metrics).items():
        print(f"{name:48} {value}")
