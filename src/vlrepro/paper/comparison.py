"""A study's runs, grouped by their settings and summed up over the seeds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from statistics import fmean, stdev

from vlrepro.config.schema import as_text, flatten
from vlrepro.paper.rendering import as_csv, markdown
from vlrepro.paper.runs import Run
from vlrepro.pipeline.card import MODEL, Card

_SPLITS = {"valid": "validation", "test": "test"}


@dataclass(frozen=True)
class Score:
    values: tuple[float, ...]  # one for each seed
    digits: int

    @property
    def mean(self) -> float:
        return fmean(self.values)

    @property
    def deviation(self) -> float | None:
        return stdev(self.values) if len(self.values) > 1 else None


@dataclass(frozen=True)
class Setting:
    values: dict[str, str]  # of the params that differ
    runs: list[Run]

    @property
    def label(self) -> str:
        """By the ends of the keys, unless those are alike."""
        names = [key.rpartition(".")[2] for key in self.values]
        names = names if len(set(names)) == len(names) else list(self.values)
        return ", ".join(map("{}: {}".format, names, self.values.values()))


@dataclass(frozen=True)
class Row:
    scorer: str
    values: dict[str, str]  # none, for a baseline that no setting changes
    scores: dict[str, Score]  # by heading

    @property
    def seeds(self) -> int:
        return max((len(score.values) for score in self.scores.values()), default=0)


@dataclass(frozen=True)
class Comparison:
    card: Card
    runs: Sequence[Run]

    @cached_property
    def differing(self) -> list[str]:
        keys = dict.fromkeys(key for run in self.runs for key in run.params if key != "seed")
        return [key for key in keys if len({as_text(r.params.get(key)) for r in self.runs}) > 1]

    @cached_property
    def settings(self) -> list[Setting]:
        groups: dict[tuple[str, ...], list[Run]] = {}
        for run in self.runs:
            values = tuple(as_text(run.params.get(key)) for key in self.differing)
            groups.setdefault(values, []).append(run)
        return [
            Setting(dict(zip(self.differing, v, strict=True)), runs) for v, runs in groups.items()
        ]

    def _scores(self, setting: Setting) -> dict[str, dict[str, Score]]:
        """By scorer, then by heading."""
        scores: dict[str, dict[str, Score]] = defaultdict(dict)
        for run in setting.runs:
            for cell in self.card.cells(run.metrics, run.params):
                earlier = scores[cell.scorer].get(cell.heading, Score((), 0)).values
                scores[cell.scorer][cell.heading] = Score((*earlier, cell.value), cell.digits)
        return scores

    @cached_property
    def rows(self) -> list[Row]:
        """The model's, then the baselines'."""
        scored = [(setting.values, self._scores(setting)) for setting in self.settings]
        rows = [Row(MODEL, values, scores.pop(MODEL, {})) for values, scores in scored]
        others = (scorer for _, scores in scored for scorer in scores)
        for scorer in dict.fromkeys([*self.card.baselines.values(), *others]):
            each = [Row(scorer, values, scores[scorer]) for values, scores in scored]
            is_shared = all(row.scores == each[0].scores for row in each)
            each = [Row(scorer, {}, each[0].scores)] if is_shared else each
            rows += [row for row in each if row.scores]
        return rows

    @property
    def headings(self) -> list[str]:
        return list(dict.fromkeys(heading for row in self.rows for heading in row.scores))

    @property
    def splits(self) -> list[str]:
        """As scored, which is not always as asked for."""
        return sorted({_SPLITS[run.metrics["data"]["split"]] for run in self.runs})

    @property
    def sources(self) -> list[str]:
        """A folder by its name alone, since a paper has no use for its path."""
        given = dict.fromkeys(run.params.get("data.source", "the data") for run in self.runs)
        return [source if ":" in source else PurePath(source).name or source for source in given]

    @property
    def is_generated(self) -> bool:
        return any(run.metrics["data"].get("generated") for run in self.runs)

    @cached_property
    def items(self) -> dict[str, str]:
        """By heading, how many one run is scored on, where the family says."""
        counts: dict[str, set[int]] = defaultdict(set)
        for cell in (c for run in self.runs for c in self.card.cells(run.metrics, run.params)):
            if cell.items is not None:
                counts[cell.heading].add(cell.items)
        ends = {heading: sorted({min(each), max(each)}) for heading, each in counts.items()}
        return {heading: " to ".join(map(str, pair)) for heading, pair in ends.items()}

    @property
    def caption(self) -> str:
        data = " and ".join(self.sources) + " (generated data)" * self.is_generated
        has_spread = any(len(setting.runs) > 1 for setting in self.settings)
        spread = "Mean ± sample standard deviation over seeds." if has_spread else "One seed."
        by_count = defaultdict(list)
        for heading, count in self.items.items():
            by_count[count].append(heading.rstrip(" ↑↓"))
        counts = "; ".join(f"{count} for {', '.join(names)}" for count, names in by_count.items())
        items = f" Items in a run: {counts}." * bool(counts)
        return f"Scores on the {' and '.join(self.splits)} split of {data}. {spread}{items}"


_NOTHING = "–"


def _written(score: Score | None, row: Row) -> str:
    if score is None:
        return _NOTHING
    text = f"{score.mean:z.{score.digits}f}".replace("-", "−")
    if score.deviation is not None:
        text += f" ± {score.deviation:.{score.digits}f}"
    return text + f" (n = {len(score.values)})" * (len(score.values) != row.seeds)


@dataclass(frozen=True)
class Table:
    caption: str
    headings: list[str]
    text_columns: int  # the others hold numbers
    models: list[list[str]]
    baselines: list[list[str]]

    @classmethod
    def of(cls, comparison: Comparison) -> "Table":
        keys, measures = comparison.differing, comparison.headings

        def cells(row: Row) -> list[str]:
            scores = (_written(row.scores.get(heading), row) for heading in measures)
            return [row.scorer, *(row.values.get(key, "") for key in keys), str(row.seeds), *scores]

        models = [cells(row) for row in comparison.rows if row.scorer == MODEL]
        baselines = [cells(row) for row in comparison.rows if row.scorer != MODEL]
        headings = ["", *keys, "Seeds", *measures]
        return cls(comparison.caption, headings, 1 + len(keys), models, baselines)

    def in_markdown(self) -> str:
        rule = ["---" if n < self.text_columns else "---:" for n in range(len(self.headings))]
        head, *body = (
            [*map(markdown, row)] for row in (self.headings, *self.models, *self.baselines)
        )
        lines = "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *body))
        return f"{lines}\n{markdown(self.caption)}\n"


def results_csv(comparison: Comparison) -> str:
    """Unrounded, with a column for each mean, deviation and number of items."""
    keys, measures = comparison.differing, comparison.headings
    names = [
        f"{heading.rstrip(' ↑↓')} {part}" for heading in measures for part in ("mean", "deviation")
    ]
    counts = {f"{heading.rstrip(' ↑↓')} items": n for heading, n in comparison.items.items()}
    about = [" and ".join(names) for names in (comparison.sources, comparison.splits)]
    rows: list[list[object]] = [["scorer", *keys, "data", "split", "seeds", *names, *counts]]
    for row in comparison.rows:
        scores = [row.scores.get(heading) for heading in measures]
        numbers = [
            n for cell in scores for n in ((cell.mean, cell.deviation) if cell else (None, None))
        ]
        rows.append(
            [row.scorer, *map(row.values.get, keys), *about, row.seeds, *numbers, *counts.values()]
        )
    return as_csv(rows)


def runs_csv(comparison: Comparison) -> str:
    """Every recorded metric of every run, a line each."""
    rows = [
        [run.name, *setting.values.values(), run.params["seed"], *item]
        for setting in comparison.settings
        for run in setting.runs
        for item in flatten(run.metrics).items()
    ]
    return as_csv([["run", *comparison.differing, "seed", "metric", "value"], *rows])
