"""A study's results: runs grouped by their settings, averaged over seeds, and set out as tables."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from statistics import fmean, stdev
from typing import Any, Self

from vlrepro.config.schema import as_text, flatten
from vlrepro.paper.rendering import as_csv, markdown
from vlrepro.paper.runs import Run
from vlrepro.pipeline.card import MODEL, Card

_SPLIT_NAMES = {"valid": "validation", "test": "test"}
_NO_SCORE = "–"


@dataclass(frozen=True)
class Score:
    """One measure of one model or baseline, over the seeds."""

    values: tuple[float, ...]  # one for each seed
    digits: int  # after the decimal point, in a table

    @property
    def mean(self) -> float:
        return fmean(self.values)

    @property
    def deviation(self) -> float | None:
        """The sample standard deviation, or None with one seed."""
        return stdev(self.values) if len(self.values) > 1 else None


@dataclass(frozen=True)
class Setting:
    """The runs that differ only in their seed."""

    values: dict[str, str]  # of the params that vary in the study
    runs: list[Run]

    @property
    def label(self) -> str:
        """A legend's text, with each key cut to its last part if that leaves them distinct."""
        names = [key.rpartition(".")[2] for key in self.values]
        if len(set(names)) < len(names):
            names = list(self.values)
        pairs = zip(names, self.values.values(), strict=True)
        return ", ".join(f"{name}: {value}" for name, value in pairs)


@dataclass(frozen=True)
class Row:
    """The scores of the model, or of a baseline, in one setting."""

    method: str  # `MODEL`, or a baseline's label
    values: dict[str, str]  # the setting's. Empty for a baseline that scores alike in all
    scores: dict[str, Score]  # by heading

    @property
    def seeds(self) -> int:
        return max((len(score.values) for score in self.scores.values()), default=0)


@dataclass(frozen=True)
class Comparison:
    """The scores of a study's runs, in the measures that the family's card names."""

    card: Card
    runs: Sequence[Run]

    @cached_property
    def params(self) -> list[dict[str, Any]]:
        """Each run's params, with a user's function under the key where others have a name."""
        named = {f"{key}.function": key for run in self.runs for key in run.params}
        return [{named.get(key, key): v for key, v in run.params.items()} for run in self.runs]

    @cached_property
    def varied_keys(self) -> list[str]:
        """The params, apart from the seed, that are not the same in every run."""
        keys = dict.fromkeys(key for params in self.params for key in params if key != "seed")
        return [key for key in keys if len({as_text(each.get(key)) for each in self.params}) > 1]

    @cached_property
    def settings(self) -> list[Setting]:
        groups: dict[tuple[str, ...], list[Run]] = defaultdict(list)
        for run, params in zip(self.runs, self.params, strict=True):
            groups[tuple(as_text(params.get(key)) for key in self.varied_keys)].append(run)
        return [
            Setting(dict(zip(self.varied_keys, values, strict=True)), runs)
            for values, runs in groups.items()
        ]

    def _scores(self, setting: Setting) -> dict[str, dict[str, Score]]:
        """Collect a setting's scores by method, and then by heading."""
        scores: dict[str, dict[str, Score]] = defaultdict(dict)
        for run in setting.runs:
            for cell in self.card.cells(run.metrics, run.params):
                earlier = scores[cell.scorer].get(cell.heading, Score((), 0)).values
                scores[cell.scorer][cell.heading] = Score((*earlier, cell.value), cell.digits)
        return scores

    @cached_property
    def rows(self) -> list[Row]:
        """The model's row for each setting, followed by the baselines' rows."""
        scored = [(setting.values, self._scores(setting)) for setting in self.settings]
        rows = [Row(MODEL, values, scores.pop(MODEL, {})) for values, scores in scored]
        found = [baseline for _, scores in scored for baseline in scores]
        for baseline in dict.fromkeys([*self.card.baselines.values(), *found]):
            own_rows = [Row(baseline, values, scores[baseline]) for values, scores in scored]
            if all(row.scores == own_rows[0].scores for row in own_rows):
                own_rows = [Row(baseline, {}, own_rows[0].scores)]
            rows += [row for row in own_rows if row.scores]
        return rows

    @property
    def headings(self) -> list[str]:
        """The measures' names, each with an arrow for the better direction if it has one."""
        return list(dict.fromkeys(heading for row in self.rows for heading in row.scores))

    @property
    def splits(self) -> list[str]:
        """The splits that were scored, which can differ from those that the params ask for."""
        return sorted({_SPLIT_NAMES[run.metrics["data"]["split"]] for run in self.runs})

    @property
    def sources(self) -> list[str]:
        """The data sources. A folder goes by its name, since a paper has no use for its path."""
        given = dict.fromkeys(run.params.get("data.source", "the data") for run in self.runs)
        return [source if ":" in source else PurePath(source).name or source for source in given]

    @property
    def is_generated(self) -> bool:
        """Whether any run was scored on generated data."""
        return any(run.metrics["data"].get("generated") for run in self.runs)

    @cached_property
    def item_counts(self) -> dict[str, str]:
        """By heading, the number of items that a run is scored on, such as "50" or "4 to 6"."""
        counts: dict[str, set[int]] = defaultdict(set)
        for run in self.runs:
            for cell in self.card.cells(run.metrics, run.params):
                if cell.items is not None:
                    counts[cell.heading].add(cell.items)
        return {
            heading: f"{min(each)} to {max(each)}" if len(each) > 1 else str(min(each))
            for heading, each in counts.items()
        }

    @property
    def caption(self) -> str:
        data = " and ".join(self.sources)
        if self.is_generated:
            data += " (generated data)"
        sentences = [f"Scores on the {' and '.join(self.splits)} split of {data}."]
        if any(len(setting.runs) > 1 for setting in self.settings):
            sentences.append("Mean ± sample standard deviation over seeds.")
        else:
            sentences.append("One seed.")
        by_count = defaultdict(list)
        for heading, count in self.item_counts.items():
            by_count[count].append(_without_arrow(heading))
        if by_count:
            counts = (f"{count} for {', '.join(names)}" for count, names in by_count.items())
            sentences.append(f"Items in a run: {'; '.join(counts)}.")
        return " ".join(sentences)


def _without_arrow(heading: str) -> str:
    return heading.rstrip(" ↑↓")


@dataclass(frozen=True)
class Table:
    """A comparison as rounded text, for Markdown and for the LaTeX and HTML templates."""

    caption: str
    headings: list[str]
    text_columns: int  # these come first, and the others hold numbers
    models: list[list[str]]
    baselines: list[list[str]]

    @classmethod
    def of(cls, comparison: Comparison) -> Self:
        keys, measures = comparison.varied_keys, comparison.headings

        def cells(row: Row) -> list[str]:
            values = [row.values.get(key, "") for key in keys]
            scores = [_format_score(row.scores.get(heading), row.seeds) for heading in measures]
            return [row.method, *values, str(row.seeds), *scores]

        return cls(
            caption=comparison.caption,
            headings=["", *keys, "Seeds", *measures],
            text_columns=1 + len(keys),
            models=[cells(row) for row in comparison.rows if row.method == MODEL],
            baselines=[cells(row) for row in comparison.rows if row.method != MODEL],
        )

    def in_markdown(self) -> str:
        head = [markdown(heading) for heading in self.headings]
        rule = ["---" if column < self.text_columns else "---:" for column in range(len(head))]
        body = [[markdown(cell) for cell in row] for row in (*self.models, *self.baselines)]
        lines = "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *body))
        return f"{lines}\n{markdown(self.caption)}\n"


def _format_score(score: Score | None, seeds: int) -> str:
    """Write mean ± deviation, with the score's own count if some of the `seeds` lack it."""
    if score is None:
        return _NO_SCORE
    text = f"{score.mean:z.{score.digits}f}".replace("-", "−")
    if score.deviation is not None:
        text += f" ± {score.deviation:.{score.digits}f}"
    if len(score.values) != seeds:
        text += f" (n = {len(score.values)})"
    return text


def results_csv(comparison: Comparison) -> str:
    """Return the table unrounded, with a column for each mean, deviation and number of items."""
    keys, measures = comparison.varied_keys, comparison.headings
    statistics = [f"{_without_arrow(m)} {kind}" for m in measures for kind in ("mean", "deviation")]
    counts = {f"{_without_arrow(m)} items": count for m, count in comparison.item_counts.items()}
    data, split = " and ".join(comparison.sources), " and ".join(comparison.splits)
    lines: list[list[object]] = [["scorer", *keys, "data", "split", "seeds", *statistics, *counts]]
    for row in comparison.rows:
        line: list[object] = [row.method, *map(row.values.get, keys), data, split, row.seeds]
        for heading in measures:
            score = row.scores.get(heading)
            line += [score.mean, score.deviation] if score else [None, None]
        lines.append([*line, *counts.values()])
    return as_csv(lines)


def runs_csv(comparison: Comparison) -> str:
    """Return every recorded metric of every run, one on each line."""
    lines = [
        [run.name, *setting.values.values(), run.params["seed"], metric, value]
        for setting in comparison.settings
        for run in setting.runs
        for metric, value in flatten(run.metrics).items()
    ]
    return as_csv([["run", *comparison.varied_keys, "seed", "metric", "value"], *lines])
