"""The comparison as a table: its cells as text, and in Markdown and CSV."""

from dataclasses import dataclass

from vlrepro.config.schema import flatten
from vlrepro.paper.comparison import Comparison, Row, Score
from vlrepro.paper.text import as_csv, markdown
from vlrepro.pipeline.card import MODEL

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
