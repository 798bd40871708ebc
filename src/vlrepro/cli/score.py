"""`vlrepro score`: scores a file of sentences against their references."""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from vlrepro.errors import UserError
from vlrepro.io.textfiles import read_text, tidy
from vlrepro.metrics.gloss_cleanup import Protocol, clean


def _read_pairs(references: Path, hypotheses: Path) -> tuple[list[str], list[str]]:
    """Read both files' lines. A blank one is an empty sentence, unless it trails in both."""
    wanted, found = _read_sentences(references), _read_sentences(hypotheses)
    numbers = [n for lines in (wanted, found) for n, line in enumerate(lines, start=1) if line]
    count = max(numbers, default=0)
    if min(len(wanted), len(found)) < count:
        raise UserError(
            f"{references} has {len(wanted)} lines and {hypotheses} has {len(found)}. Give "
            "each sentence one line in both, and leave the line of an empty hypothesis blank."
        )
    if not any(wanted):
        raise UserError(f"{references} holds no word. Write one reference on each line.")
    return wanted[:count], found[:count]


def _read_sentences(path: Path) -> list[str]:
    return [tidy(line) for line in read_text(path).split("\n")[:-1]]


def score(
    references: Annotated[Path, Argument(help="One sentence a line.")],
    hypotheses: Annotated[Path, Argument(help="As many lines, in the same order.")],
    protocol: Annotated[Protocol, Option(help="The gloss clean-up before the WER.")] = "plain",
    level: Annotated[
        Literal["word", "char"], Option(help="The tokens of BLEU and ROUGE-L.")
    ] = "word",
) -> None:
    """Print WER, BLEU-1 to 4 and ROUGE-L as JSON, defined as in sign language papers."""
    from vlrepro.metrics.sentences import error_rates, text_scores, unit_cost_wer

    wanted, found = _read_pairs(references, hypotheses)
    cleaned = [
        [clean(line, protocol, f"{path}, line {n}") for n, line in enumerate(lines, start=1)]
        for path, lines in ((references, wanted), (hypotheses, found))
    ]
    rates = {**error_rates(*cleaned), "jiwer_wer": unit_cost_wer(*cleaned)}
    print(json.dumps(rates | text_scores(wanted, found, level)))
