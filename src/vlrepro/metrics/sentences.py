"""Word error rate, BLEU and ROUGE-L, from 0 to 100, as sign language papers define them."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import jiwer
from rapidfuzz.distance import LCSseq
from sacrebleu import BLEU

from vlrepro.errors import UserError

Level = Literal["word", "char"]
_SUBSTITUTION, _GAP = 4, 3  # the costs of NIST's sclite, which PHOENIX's evaluation runs


class Edit(NamedTuple):
    kind: str  # Correct, Substituted, Inserted or Deleted, by its first letter
    reference: str
    hypothesis: str


def align(reference: str, hypothesis: str) -> list[Edit]:
    """Find the cheapest edits at sclite's costs. jiwer's are all 1, which gives other counts."""
    wanted, found = reference.split(), hypothesis.split()
    costs = [[_GAP * j for j in range(len(found) + 1)]]
    for i, word in enumerate(wanted, start=1):
        above, row = costs[-1], [_GAP * i]
        for j, other in enumerate(found):
            across = above[j] + _SUBSTITUTION * (word != other)
            row.append(min(across, row[j] + _GAP, above[j + 1] + _GAP))
        costs.append(row)
    edits, i, j = [], len(wanted), len(found)
    while i or j:
        differ = i and j and wanted[i - 1] != found[j - 1]
        if i and j and costs[i][j] == costs[i - 1][j - 1] + _SUBSTITUTION * differ:
            i, j = i - 1, j - 1
            edits.append(Edit("S" if differ else "C", wanted[i], found[j]))
        elif j and costs[i][j] == costs[i][j - 1] + _GAP:
            j -= 1
            edits.append(Edit("I", "", found[j]))
        else:
            i -= 1
            edits.append(Edit("D", wanted[i], ""))
    return edits[::-1]


def error_rates(references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
    """Return the word error rate and its three parts, pooled over the corpus."""
    pairs = zip(references, hypotheses, strict=True)
    counts = Counter(edit.kind for pair in pairs for edit in align(*pair))
    if not (words := counts.total() - counts["I"]):
        raise UserError("Every reference is empty, so there is no error rate. Check the labels.")
    rates = {"del_rate": counts["D"], "ins_rate": counts["I"], "sub_rate": counts["S"]}
    return {name: 100 * n / words for name, n in {"wer": sum(rates.values()), **rates}.items()}


def unit_cost_wer(references: Sequence[str], hypotheses: Sequence[str]) -> float:
    """Return the word error rate with a cost of 1 for every edit."""
    wanted, found = ([" ".join(text.split()) for text in side] for side in (references, hypotheses))
    return 100 * jiwer.wer(wanted, found)


def bleu(references: Sequence[str], hypotheses: Sequence[str], level: Level, order: int) -> float:
    # `force` silences a warning about text that looks tokenised, as PHOENIX's is.
    tokenize = "char" if level == "char" else "none"
    metric = BLEU(force=True, tokenize=tokenize, smooth_method="none", max_ngram_order=order)
    return min(metric.corpus_score(list(hypotheses), [list(references)]).score, 100.0)


def _rouge_l(reference: str, hypothesis: str, level: Level) -> float:
    """Return F with β = precision / recall. As published, no text is a token, and a space two."""
    wanted, found = (
        " ".join(text if level == "char" else text.split()).split(" ")
        for text in (reference, hypothesis)
    )
    if not (common := LCSseq.similarity(wanted, found)):
        return 0.0
    precision, recall = common / len(found), common / len(wanted)
    return precision * recall * (precision**2 + recall**2) / (precision**3 + recall**3)


def rouge_l(references: Sequence[str], hypotheses: Sequence[str], level: Level) -> float:
    each = [_rouge_l(*pair, level) for pair in zip(references, hypotheses, strict=True)]
    return 100 * sum(each) / len(each)


def text_scores(
    references: Sequence[str], hypotheses: Sequence[str], level: Level
) -> dict[str, float]:
    """Return BLEU-1 to BLEU-4 and ROUGE-L, by name."""
    rouge = rouge_l(references, hypotheses, level)
    scores = {f"bleu{order}": bleu(references, hypotheses, level, order) for order in (1, 2, 3, 4)}
    return {**scores, "rouge_l": rouge}
