"""Writes a study's tables, figures, page, model card and manifest."""

import base64
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from vlrepro.config.schema import as_text, flatten
from vlrepro.errors import UserError, listed, say
from vlrepro.families.registry import family_of
from vlrepro.io.files import hash_file, hash_files, hash_value, write_manifest, write_text
from vlrepro.io.redaction import redact, redact_prose
from vlrepro.paper.comparison import Comparison, Table, results_csv, runs_csv
from vlrepro.paper.plots import Picture, draw_curves, draw_samples
from vlrepro.paper.rendering import as_csv, render
from vlrepro.paper.runs import Run, Study, git_state, latest_sweep, manifest
from vlrepro.pipeline.changes import changes_since
from vlrepro.pipeline.family import Family
from vlrepro.pipeline.record import Record
from vlrepro.pipeline.reports import describe_tallies

_MANIFEST = "manifest.json"


def choose_study(family: Family, of: str | None) -> Study:
    """By default, whichever was last written."""
    sweep, lock = latest_sweep(), Path("dvc.lock")
    if of is None and sweep:
        is_run_newer = lock.is_file() and lock.stat().st_mtime_ns > sweep.stat().st_mtime_ns
        of = "run" if is_run_newer else "sweep"
    if of != "sweep":
        run = Run.recorded("workspace", Path(), family.name)
        if changes := changes_since(Record.read(Path())):
            since = listed(changes, 3, "; ")
            say(f"Warning: this reports the recorded run, and since then {since}.")
        origin = {**family.identity, **git_state(), "changed_since_the_run": changes}
        return Study(family.name, [run], origin)
    if sweep is None:
        raise UserError("This project has no sweep. Run `vlrepro sweep`, or give --of run.")
    return Study.of_sweep(sweep.parent)


def _limits(study: Study, comparison: Comparison) -> list[str]:
    cases = {
        "The data is generated. The scores say nothing about real data.": comparison.is_generated,
        "These are validation scores. Settings and checkpoints are chosen on that split, so it "
        "flatters them.": "validation" in comparison.splits,
        "Several settings were scored on test data. Choosing among them by these scores would "
        "flatter the winner.": "test" in comparison.splits and len(comparison.settings) > 1,
        "A setting with one seed has no deviation; another seed may score differently.": any(
            len(setting.runs) == 1 for setting in comparison.settings
        ),
        f"{len(study.unfinished)} of the planned runs did not finish, and are in no mean.": bool(
            study.unfinished
        ),
    }
    card, counts = comparison.card, [flatten(run.metrics) for run in comparison.runs]
    cases |= {text: any(each.get(path) for each in counts) for path, text in card.flags.items()}
    return [*(limit for limit, holds in cases.items() if holds), *card.limits, *card.caveats]


def _facts(about: dict[str, Any]) -> dict[str, str]:
    unknown, compute = "not recorded in this project", about["compute"]
    spent = compute["seconds"] is not None and f"{timedelta(seconds=compute['seconds'])} (h:mm:ss)"
    gaps = ", and more that MLflow lacks" * bool(compute["runs_with_gaps_in_mlflow"])
    uncommitted = ", ".join(about["uncommitted"])
    changes = about.get("changed_since_the_run")
    packages = (", ".join(map(" ".join, versions.items())) for versions in about["packages"])
    return {
        "Command": about.get("command", "dvc repro"),
        "Commit": (about["commit"] or "none")
        + f", with changes to {uncommitted}" * bool(uncommitted),
        **({"Changed since the run": "; ".join(changes)} if changes else {}),
        **({"Resumed across": resumed} if (resumed := "; ".join(about["resumed_across"])) else {}),
        "Hardware": "; ".join(about["hardware"]) or unknown,
        "Compute": f"{spent} in {compute['stages_run']} stages{gaps}" if spent else unknown,
        "Packages": "; ".join(packages) or unknown,
    }


def _starts(run: Run) -> Iterator[str]:
    for network, starts in run.about.get("starting_weights", {}).items():
        for start in starts:
            credit = start["data_credit"] or "none is recorded, so add it before you publish."
            yield f"{network} descends from {start['weights']}. Credit for their data: {credit}"


def _public(study: Study) -> Study:
    """Without the user's folders and the secrets of URLs, since a report is for others."""
    runs = [replace(run, about=redact(run.about)) for run in study.runs]
    return Study(study.family, runs, redact_prose(study.origin))


def _write(study: Study, folder: Path) -> None:
    about, figures = manifest(study := _public(study)), folder / "figures"
    table = Table.of(comparison := Comparison(family_of(about).card, study.runs))
    pictures = [*draw_curves(comparison, figures), *draw_samples(comparison, figures)]
    shared = {
        k: v for k, v in study.runs[0].params.items() if k not in (*comparison.differing, "seed")
    }
    credits = (run.about["data_credit"] for run in study.runs)
    tallies = (run.about.get("data_tallies", {}) for run in study.runs)

    def embedded(picture: Picture) -> str:
        kind = "gif" if picture.moves else "png"
        content = base64.b64encode((figures / f"{picture.stem}.{kind}").read_bytes()).decode()
        return f"data:image/{kind};base64,{content}"

    values = {
        "card": comparison.card,
        "table": table,
        "pictures": pictures,
        "embedded": embedded,
        "sources": comparison.sources,
        "credits": list(filter(None, dict.fromkeys(credits))),
        "tallies": list(dict.fromkeys(line for each in tallies for line in describe_tallies(each))),
        "starts": list(dict.fromkeys(line for run in study.runs for line in _starts(run))),
        "limits": _limits(study, comparison),
        "unfinished": study.unfinished,
        "facts": _facts(about),
        "params": {key: as_text(value) for key, value in shared.items()},
        "foreign": [],
    }
    files = {"results.tex": render("results.tex", values), "results.md": table.in_markdown()}
    text = files["results.tex"] + render("report.tex", values)
    values["foreign"] = sorted({f"{ord(c):04X}" for c in text if ord(c) > 255})
    files |= {name: render(name, values) for name in ("report.tex", "index.html", "model-card.md")}
    files["model-card.md"] = files["model-card.md"].replace(
        "<!-- table -->\n", table.in_markdown(), 1
    )
    words = ([picture.stem, line] for picture in pictures for line in picture.words)
    files["captions.csv"] = as_csv([["figure", "text"], *words])
    files |= {"results.csv": results_csv(comparison), "runs.csv": runs_csv(comparison)}
    for name, content in files.items():
        # Without the mark, Excel takes a CSV file for Western text.
        write_text(
            folder / name, "\ufeff" * (name.endswith(".csv") and not content.isascii()) + content
        )
    write_manifest(folder / _MANIFEST, {**about, "report_sha256": hash_files(folder)})
    stored = json.loads((folder / _MANIFEST).read_bytes())
    write_manifest(folder / _MANIFEST, {**stored, "own_sha256": hash_value(stored)})


def _untouched(out: Path) -> set[Path]:
    """The files of an earlier report that are still as it wrote them."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        stored = json.loads((out / _MANIFEST).read_bytes())
        written, digest = stored["report_sha256"].items(), stored.pop("own_sha256")
        inside = ((out / name, sha) for name, sha in written if ".." not in Path(name).parts)
        same = {
            p for p, sha in inside if p.is_relative_to(out) and p.is_file() and hash_file(p) == sha
        }
        return same | ({out / _MANIFEST} if hash_value(stored) == digest else set())
    return set()


def write_report(study: Study, out: Path) -> None:
    """It replaces an earlier report, but never a file that someone has edited or put there."""
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Name a folder for the report.")
    with tempfile.TemporaryDirectory() as place:
        _write(study, Path(place))
        names, replaceable = hash_files(Path(place)), _untouched(out)
        for path in (out / name for name in names):
            if path.exists() and path not in replaceable:
                raise UserError(
                    f"{path} is not as `vlrepro report` wrote it, and would be lost. Move it, or "
                    "name another folder."
                )
        for path in replaceable:
            path.unlink()
        for name in names:
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(Path(place, name), out / name)
