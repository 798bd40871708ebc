import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from vlrepro.errors import UserError
from vlrepro.io.textfiles import read_text, tidy
from vlrepro.metrics.gloss_cleanup import Protocol, clean


def _paired_lines(references: Path, hypotheses: Path) -> list[list[str]]:
    """A blank line is an empty sentence, unless an editor left it at the end of a file."""
    files = [list(map(tidy, read_text(p).split("\n")[:-1])) for p in (references, hypotheses)]
    count = max((n for lines in files for n, line in enumerate(lines, start=1) if line), default=0)
    if min(map(len, files)) < count:
        raise UserError(
            f"{references} has {len(files[0])} lines and {hypotheses} has {len(files[1])}. Give "
            "each sentence one line in both, and leave the line of an empty hypothesis blank."
        )
    if not any(files[0]):
        raise UserError(f"{references} holds no word. Write one reference on each line.")
    return [lines[:count] for lines in files]


def score(
    references: Annotated[Path, Argument(help="One sentence a line.")],
    hypotheses: Annotated[Path, Argument(help="As many lines, in the same order.")],
    protocol: Annotated[Protocol, Option(help="The gloss clean-up before the WER.")] = "plain",
    level: Annotated[Literal["word", "char"], Option(help="Of BLEU and ROUGE-L.")] = "word",
) -> None:
    """Print WER, BLEU-1 to 4 and ROUGE-L as JSON, defined as in sign language papers."""
    from vlrepro.metrics.sentences import error_rates, text_scores, unit_cost_wer

    wanted, found = _paired_lines(references, hypotheses)
    cleaned = [
        [clean(line, protocol, f"{path}, line {n}") for n, line in enumerate(lines, start=1)]
        for path, lines in ((references, wanted), (hypotheses, found))
    ]
    rates = {**error_rates(*cleaned), "jiwer_wer": unit_cost_wer(*cleaned)}
    print(json.dumps(rates | text_scores(wanted, found, level)))
