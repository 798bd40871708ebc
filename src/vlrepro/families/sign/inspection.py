"""Reads a source as `preprocess` would, says what it found, and draws one clip."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vlrepro.data.settings import SPLITS
from vlrepro.errors import UserError, listed, say
from vlrepro.families.sign.animation import Actor, Scene
from vlrepro.families.sign.poses import Poses
from vlrepro.families.sign.preparation import prepare, too_many_rejected
from vlrepro.families.sign.prepared import ClipSplit
from vlrepro.families.sign.ranges import WHOLE
from vlrepro.families.sign.reader import Reading
from vlrepro.families.sign.sources import Entry, Source, user_source
from vlrepro.families.sign.videos import FRAMES_PER_SECOND, Extracted, extract, keypoints_of
from vlrepro.io.files import cache_folder, json_lines
from vlrepro.plotting.figures import save_figure

_VIDEOS, _STILLS = 6, 6  # of each split; and in the picture


def _counted(name: str, values: list[str]) -> str:
    common = [f"{value} ({count})" for value, count in Counter(values).most_common()]
    return f"{len(common)} {name}" + f": {listed(common, 8)}" * bool(common)


def _describe(source: Source, rows: bool) -> None:
    entries = list(source)
    for split in SPLITS:
        if not (found := [entry.row for entry in entries if entry.split == split]):
            continue
        if rows:
            print(json_lines({"split": split, **row._asdict()} for row in found), end="")
        lines = [
            f"{split}: {len(found)} clips, from {source.files.get(split, source.files['train'])}",
            _counted(
                "glosses",
                [
                    g
                    for row in found
                    for g in ([row.gloss] if source.is_by_sign else row.gloss.split())
                ],
            ),
            _counted("signers", [row.signer for row in found if row.signer]),
        ]
        (say if rows else print)("\n  ".join(lines))


def _picture(clip: np.ndarray, poses: Poses, video: Extracted | None) -> Image.Image:
    actor = Actor(Scene(clip, Reading([], [], None)), poses)
    count = len(video["stills"]) if video else len(clip)
    chosen, panels = np.unique(np.linspace(0, count - 1, _STILLS).round().astype(int)), []
    for number in chosen:
        if video:
            frame = round(float(video["times"][video["shown"][number]]) * FRAMES_PER_SECOND)
            panels.append(actor.skeleton(frame, Image.fromarray(video["stills"][number])))
        else:
            panels.append(actor.skeleton(number, is_numbered=not actor.has_face))
    (width, height), columns = panels[0].size, min(len(panels), 3)
    sheet = Image.new("RGB", (columns * width, -(-len(panels) // columns) * height), "white")
    for number, panel in enumerate(panels):
        sheet.paste(panel, (number % columns * width, number // columns * height))
    return sheet


def inspect(params: Any, rows: bool) -> None:
    if not (source := user_source(params.data.source, params.data.encoding)):
        raise UserError(
            "The generated signer has no files yet. Run `dvc repro preprocess`, or name a folder."
        )
    _describe(source, rows)
    if rows:
        return
    extracted, videos = cache(extract), dict[str, Any]()

    def with_few_videos(file: Path) -> Iterator[Entry]:
        entries = list(source.reader(file))
        yield from (entry for entry in entries if not entry.is_video)
        filmed = [entry for entry in entries if entry.is_video]
        if len(filmed) > _VIDEOS:
            say(f"Of the {len(filmed)} videos in {file}, the lines below are of {_VIDEOS}.")
        for entry in islice(filmed[:: max(len(filmed) // _VIDEOS, 1)], _VIDEOS):
            if entry.frames == WHOLE:  # the stills are of the video's start
                videos[source.name_of(entry)] = entry.path
            yield entry._replace(
                read=partial(lambda path: keypoints_of(extracted(path)), entry.path)
            )

    with tempfile.TemporaryDirectory() as scratch:
        sampled = source if source.is_pickled else replace(source, reader=with_few_videos)
        counts = prepare(sampled, Path(scratch), replace(params.data, max_rejected_share=1), None)
        for split in (ClipSplit(Path(scratch), name) for name in SPLITS if counts[name]["clips"]):
            frames, missing = (
                [len(clip) for clip in split.clips],
                counts[split.name]["missing_share"],
            )
            print(
                f"As {split.name}: {len(split)} clips of {min(frames)} to {max(frames)} frames, "
                f"with {missing:.1%} of the points missing."
            )
        train = ClipSplit(Path(scratch), "train")
        rejected, total = train.about["tallies"]["rejected"]
        if problem := too_many_rejected(rejected, total, params.data.max_rejected_share):
            say(f"Warning: at this rate the preprocess stage would fail. {problem}")
        form, poses, first = train.form, Poses.fitted(train, params.keypoints), train.rows[0]
        channels = ["x", "y", *["depth"] * form.has_depth, *["confidence"] * bool(form.confidence)]
        print(
            f"{form.skeleton.joints} joints ({form.skeleton.name}), with the channels "
            f"{', '.join(channels)}."
        )
        print(
            f"Shoulders: {poses.skeleton.shoulders or 'unknown. Name them in keypoints.shoulders'}."
        )
        video = extracted(videos[first.name]) if first.name in videos else None
        save_figure(
            _picture(train.clips[0], poses, video), path := cache_folder() / "inspected-clip.png"
        )
    print(f"A picture of {first.name}, which is labelled {first.gloss}: {path}")
