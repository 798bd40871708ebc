"""Download-and-resize throughput beside img2dataset's, from one server on loopback. Linux only.

Both fetch, hash and decode each photograph, shrink its shorter side to 256 px, and store it as a
JPEG of quality 95 in Parquet. Exits with 1 if img2dataset is faster at any of its settings.
"""

import json
import os
import statistics
import sys
import tempfile
from argparse import ArgumentParser
from collections import defaultdict
from functools import partial
from pathlib import Path

from measure import Usage, measure, measure_stage, new_project
from photos import cut_photos, serving, write_table
from vlrepro.io.parallel import worker_count


def _ours(table: Path, scratch: Path) -> tuple[Usage, int]:
    changes = ["download.allow_private_hosts=true", "data.shrink_to=256"]
    project = new_project(scratch / "project", table, *changes)
    usage = measure_stage(project, "download")
    return usage, json.loads((project / "data/raw/manifest.json").read_bytes())["images"]


def _peer(program: Path, threads: int, table: Path, scratch: Path) -> tuple[Usage, int]:
    settings = {
        "url_list": table,
        "input_format": "tsv",
        "caption_col": "caption",
        "output_folder": scratch,
        "output_format": "parquet",
        "image_size": 256,
        "resize_mode": "keep_ratio",
        "processes_count": worker_count(),
        "thread_count": threads,
        "number_sample_per_shard": 1000,  # its default would leave a core idle on a short list
    }
    # Or its imports ask the internet for newer versions.
    quiet = {"NO_ALBUMENTATIONS_UPDATE": "1", "WANDB_MODE": "disabled"}
    flags = [f"--{name}={value}" for name, value in settings.items()]
    usage = measure([program, *flags], scratch, os.environ | quiet)
    return usage, sum(json.loads(p.read_bytes())["successes"] for p in scratch.glob("*_stats.json"))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a folder of captioned photographs to cut from")
    parser.add_argument("img2dataset", type=Path, help="its program, in an environment of its own")
    parser.add_argument("--count", type=int, default=30000)
    parser.add_argument("--threads", type=int, nargs="+", default=[32], help="img2dataset's")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--photos", type=Path, default=Path("work/benchmarks/photos"))
    options = parser.parse_args()
    captions = cut_photos(options.source, options.photos, options.count)
    contenders = {"vlrepro": _ours} | {
        f"img2dataset, {threads} threads": partial(_peer, options.img2dataset.absolute(), threads)
        for threads in options.threads
    }
    rates = defaultdict(list)
    with serving(options.photos) as address:
        for name, contender in list(contenders.items()) * options.repeats:
            with tempfile.TemporaryDirectory() as scratch:
                table = write_table(Path(scratch, "urls.tsv"), captions, address)
                usage, stored = contender(table, Path(scratch))
            rates[name].append(stored / usage.seconds)
            print(f"{name}: {stored} stored, {rates[name][-1]:.0f}/s, {usage}", file=sys.stderr)
    medians = {name: round(statistics.median(values)) for name, values in rates.items()}
    ratio = medians["vlrepro"] / max(rate for name, rate in medians.items() if name != "vlrepro")
    print(json.dumps({"images_per_second": medians, "ratio": round(ratio, 2)}))
    sys.exit(ratio < 1)


if __name__ == "__main__":
    main()
