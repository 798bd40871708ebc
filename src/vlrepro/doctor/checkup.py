"""Runs all the checks of `vlrepro doctor`, and words its report."""

import json
import os
import tempfile
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Any

from vlrepro.doctor.machine import examine
from vlrepro.engine.device import claim_device, memory_advice
from vlrepro.engine.distributed import announce, is_leader
from vlrepro.engine.launch import in_each_process
from vlrepro.errors import UserError, say

_FOLDER = "_VLREPRO_DOCTOR"  # where all its processes work
_RESULTS = "results.json"


def _try_families() -> None:
    from vlrepro.doctor.tiny import tiny_families
    from vlrepro.doctor.trial import try_family

    folder, results = Path(os.environ[_FOLDER]), {}
    for family in tiny_families():
        announce(f"Trying {family.full_name}.")
        results[family.full_name] = try_family(family, folder)
        if is_leader():
            (folder / _RESULTS).write_text(json.dumps(results))


def checkup(with_benchmark: bool) -> dict[str, Any]:
    """Examine the machine, try every family on all its devices, and return the report."""
    if _FOLDER in os.environ:  # as one of the processes that the lines below start
        in_each_process(_try_families, patience=timedelta(minutes=3))
        raise SystemExit
    report = {**asdict(examine()), "families": {}}
    if not report["problems"]:
        with tempfile.TemporaryDirectory(prefix="vlrepro-doctor-") as folder:
            os.environ |= {_FOLDER: folder, "HF_HUB_OFFLINE": "1", "VLREPRO_NODES": "1"}
            os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"  # the user's may be read-only
            os.environ.pop("VLREPRO_LAUNCHER", None)
            try:
                in_each_process(_try_families)
            except UserError as error:
                report["problems"].append(str(error))
            if (results := Path(folder, _RESULTS)).exists():
                report["families"] = json.loads(results.read_text())
        report["problems"] += [p for each in report["families"].values() for p in each["problems"]]
        if with_benchmark:
            report["benchmark"] = _benchmark(report["problems"])
    return {"ok": not report["problems"], **report}


def _benchmark(problems: list[str]) -> list[dict[str, Any]]:
    from vlrepro.doctor.benchmark import benchmark

    rows = []
    try:
        with memory_advice("The benchmark needs the GPU to itself. End what else is using it."):
            for row in benchmark(claim_device()):
                say(f"Timed {row['network']}.")
                rows.append(row)
    except UserError as error:
        problems.append(str(error))
    return rows


def as_text(report: dict[str, Any]) -> str:
    facts = {"device": report["device"], **report["machine"]}
    lines = [
        f"{name.replace('_', ' '):22}{'; '.join(value) if isinstance(value, list) else value}"
        for name, value in facts.items()
        if value
    ]
    lines += ["", *(f"{name:22}{_outcome(each)}" for name, each in report["families"].items())]
    if rows := report.get("benchmark"):
        lines += ["", f"One device, whose peak is {rows[0]['peak_tflops']} TFLOP/s:"]
        lines += [f"{row['network']:26}{_speed(row)}" for row in rows]
    lines += ["", *(f"Note: {note}" for note in report["notes"])]
    lines += [f"Problem: {problem}" for problem in report["problems"]] or ["All is well."]
    return "\n".join(lines).replace("\n\n\n", "\n\n")


def _outcome(family: dict[str, Any]) -> str:
    if not family["ok"]:
        return "FAILED"
    networks = family["networks"].values()
    gaps = [
        f"{max(network['differences'][dtype]['loss'] for network in networks):.2%} in {dtype}"
        for dtype in next(iter(networks))["differences"]
    ]
    compared = f"; losses within {' and '.join(gaps)} of the CPU's float32" if gaps else ""
    return f"trains, resumes, evaluates and predicts{compared} ({family['seconds']:.0f} s)"


def _speed(row: dict[str, Any]) -> str:
    if "skipped" in row:
        return f"skipped, since {row['skipped']}"
    memory = f"{row['gib']} GiB, " if row["gib"] else ""
    return (
        f"{row['examples_per_second']:g} examples a second, {row['peak_share']:.0%} of the peak, "
        f"{memory}{row['estimated_gib']} GiB estimated, in microbatches of {row['microbatch']}"
    )
