"""Animates held-out clips with the model's glosses, and shows each error under its reference."""

from collections.abc import Sequence

from PIL import Image, ImageDraw
from rich.cells import cell_len

from vlrepro.engine.device import claim_device
from vlrepro.engine.randomness import permutation
from vlrepro.errors import say
from vlrepro.families.sign.animation import Scene, animate, clips_name
from vlrepro.families.sign.continuous.data import cleaned
from vlrepro.families.sign.continuous.evaluate import SENTENCES
from vlrepro.families.sign.continuous.model import Model
from vlrepro.families.sign.continuous.settings import Params
from vlrepro.families.sign.prepared import ClipSplit, reported_split
from vlrepro.io.files import write_text
from vlrepro.io.layout import MODELS, PREPARED, REPORTS, SAMPLE_FIGURES
from vlrepro.metrics.gloss_cleanup import Protocol
from vlrepro.metrics.sentences import Edit, align
from vlrepro.plotting.figures import described, font_of, save_figure, wrap

ALIGNMENTS = REPORTS / "alignments.txt"
Aligned = tuple[str, Sequence[Edit]]  # a clip's name and its edits
_ERRORS_SHOWN = 12
_FILLS = {"C": "#f2f2f2", "S": "#f6d088", "I": "#a9d3f0", "D": "#f4b6b0"}
_LEGEND = {"C": "correct", "S": "substituted", "I": "inserted", "D": "deleted"}
_WIDTH, _NAME_WIDTH, _MARGIN, _ROW_HEIGHT = 900, 150, 10, 46  # in pixels


def generate(params: Params) -> None:
    split = reported_split(PREPARED, params.evaluate.split)
    if not split:
        write_text(ALIGNMENTS, "")
        say("No clip is held out, so none is drawn.")
        return
    model = Model.load(MODELS, claim_device())
    order = permutation(len(split), "shown", params.seed).tolist()
    _save_samples(params, model, split, order[: params.generate.count])
    aligned = _align_hypotheses(split, model.protocol)
    write_text(ALIGNMENTS, alignment_text(aligned))
    _save_errors(params, split, [aligned[row] for row in order])
    say(f"Wrote {SAMPLE_FIGURES} and {ALIGNMENTS}.")


def _save_samples(params: Params, model: Model, split: ClipSplit, rows: Sequence[int]) -> None:
    scenes = []
    for number in rows:
        clip, row = split.clips[number], split.rows[number]
        reading = model.read(clip, row.signer)
        scenes.append(Scene(clip, reading.glosses, reading.frames, reading.text, label=row.gloss))
    clips = clips_name(split).capitalize()
    note = f"{clips}, picked by seed {params.seed}. Dots mark where a gloss is read."
    speed = params.generate.frames_per_second
    animate(scenes, model.config.poses, note, speed, SAMPLE_FIGURES / "samples.gif")


def _align_hypotheses(split: ClipSplit, protocol: Protocol) -> list[Aligned]:
    """Align the glosses that `evaluate` wrote with their references."""
    written = (SENTENCES / "gloss-hypotheses.txt").read_text(encoding="utf-8").splitlines()
    edits = map(align, cleaned(split.glosses, split, protocol), cleaned(written, split, protocol))
    return list(zip((row.name for row in split.rows), edits, strict=True))


def _save_errors(params: Params, split: ClipSplit, aligned: Sequence[Aligned]) -> None:
    """Draw the first clips that have an error or, if none has, the first of all."""
    wrong = [(name, edits) for name, edits in aligned if any(edit.kind != "C" for edit in edits)]
    shown = (wrong or aligned)[:_ERRORS_SHOWN]
    title = (
        f"{len(wrong)} of the {len(split)} {clips_name(split)} have an error. {len(shown)} are "
        f"shown, picked by seed {params.seed}."
    )
    save_figure(alignment_sheet(shown, title), SAMPLE_FIGURES / "errors.png")


def alignment_text(clips: Sequence[Aligned]) -> str:
    """Write each reference over its hypothesis, with a letter under each error."""
    lines = []
    for name, edits in clips:
        columns = [("REF:", "HYP:", "")]
        for edit in edits:
            mark = "" if edit.kind == "C" else edit.kind
            columns.append((edit.reference or "*", edit.hypothesis or "*", mark))
        rows = zip(*map(_padded, columns), strict=True)
        lines += [name, *(" ".join(row).rstrip() for row in rows), ""]
    return "\n".join(lines)


def _padded(cells: Sequence[str]) -> list[str]:
    """Pad cells to one width in a terminal, where a Chinese character takes two places."""
    width = max(map(cell_len, cells))
    return [cell + " " * (width - cell_len(cell)) for cell in cells]


def alignment_sheet(clips: Sequence[Aligned], title: str) -> Image.Image:
    """Draw each reference over its hypothesis, with a colour for each kind of error."""
    font = font_of(12)
    heading = wrap(title, font, _WIDTH - 2 * _MARGIN)
    top = 16 * len(heading) + 2 * _MARGIN
    rows = 1 + sum(len(edits) + 1 for _, edits in clips)  # at most; it is cropped at the end
    sheet = Image.new("RGB", (_WIDTH, top + rows * _ROW_HEIGHT), "white")
    pen = ImageDraw.Draw(sheet)
    pen.multiline_text((_MARGIN, _MARGIN), "\n".join(heading), "#666666", font)
    legend = [Edit(kind, name, "") for kind, name in _LEGEND.items()]
    for name, edits in [("Label above, reading below", legend), *clips]:
        label = "\n".join(wrap(name, font, _NAME_WIDTH - 2 * _MARGIN, 2))
        pen.multiline_text((_MARGIN, top + 4), label, "#666666", font)
        left: float = _NAME_WIDTH
        for edit in edits:
            pair = edit.reference, edit.hypothesis
            width = max(map(font.getlength, pair)) + 12
            if left > _NAME_WIDTH and left + width > _WIDTH - _MARGIN:
                left, top = _NAME_WIDTH, top + _ROW_HEIGHT - 6
            pen.rectangle((left, top, left + width - 2, top + _ROW_HEIGHT - 9), _FILLS[edit.kind])
            pen.multiline_text((left + 5, top + 3), "\n".join(pair), "#1a1a1a", font, spacing=5)
            left += width
        top += _ROW_HEIGHT
    references = (" ".join(edit.reference for edit in edits) for _, edits in clips)
    return described(sheet.crop((0, 0, _WIDTH, top)), [title, *references])
