"""Time, memory and disk of the data stages on a list of URLs, at two sizes. Linux only.

Exits with 1 if a data stage's time grows faster than its input, or its memory by more than half.
"""

import json
import sys
import tempfile
from argparse import ArgumentParser
from dataclasses import asdict
from pathlib import Path

from measure import measure_stage, megabytes, new_project
from photos import cut_photos, serving, write_table

_CHANGES = ["download.allow_private_hosts=true", "data.shrink_to=256", "unets.base.train.steps=50"]
_STAGES = {
    "download": "data/raw",
    "preprocess": "data/prepared",
    "encode": "data/encoded",
    "train base": "models/unets",
}


def _measure_project(project: Path) -> dict[str, dict[str, float]]:
    return {
        stage: {
            **asdict(measure_stage(project, *stage.split())),
            "output_mb": megabytes(project / output),
        }
        for stage, output in _STAGES.items()
    }


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a folder of captioned photographs to cut from")
    parser.add_argument("--counts", type=int, nargs=2, default=[3000, 30000])
    parser.add_argument("--photos", type=Path, default=Path("work/benchmarks/photos"))
    options = parser.parse_args()
    captions = cut_photos(options.source, options.photos, max(options.counts))
    results = {}
    with serving(options.photos) as address:
        for count in options.counts:
            with tempfile.TemporaryDirectory() as scratch:
                table = write_table(Path(scratch, "urls.tsv"), captions[:count], address)
                project = new_project(Path(scratch, "project"), table, *_CHANGES)
                results[count] = _measure_project(project)
            for stage, figures in results[count].items():
                shown = "  ".join(f"{name} {value:7.1f}" for name, value in figures.items())
                print(f"{count:6} {stage:11} {shown}", file=sys.stderr)
    few, many = sorted(results)
    growth = {
        stage: {name: round(results[many][stage][name] / value, 2) for name, value in small.items()}
        for stage, small in results[few].items()
    }
    print(json.dumps({"results": results, "growth": growth}))
    data_stages = [growth[stage] for stage in ("download", "preprocess", "encode")]
    sys.exit(any(stage["seconds"] > many / few or stage["peak_mb"] > 1.5 for stage in data_stages))


if __name__ == "__main__":
    main()
