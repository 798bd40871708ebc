"""How much of the training text may be too long for a network."""

from collections.abc import Callable

from vlrepro.data.settings import enough_share
from vlrepro.errors import UserError, listed
from vlrepro.families.reasoning.prepared import QuestionSplit
from vlrepro.families.reasoning.questions import Question


def tally_cuts(
    train: QuestionSplit,
    is_cut: Callable[[Question], bool],
    most_share: float,
    limit: str,
    fix: str,
) -> dict[str, list[int]]:
    """Counts the questions whose text is longer than `limit`, and refuses too many of them."""
    questions = (train[row].question for row in range(len(train)))
    cut = [question.id for question in questions if is_cut(question)]
    if len(cut) / len(train) > most_share:
        raise UserError(
            f"{len(cut)} of {len(train)} training questions are longer than {limit}, and "
            f"data.max_cut_share allows {most_share:g} of them to be cut: {listed(cut, 3)}. "
            f"{fix}, or set that share to {enough_share(len(cut), len(train))}."
        )
    return {"cut": [len(cut), len(train)]}
