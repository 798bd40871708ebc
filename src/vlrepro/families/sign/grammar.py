"""The generated signer's sentences: glosses in an order of their own, and the English for them."""

from collections.abc import Iterator
from itertools import product

_TIMES = {None: "", "YESTERDAY": "yesterday", "TODAY": "today", "TOMORROW": "tomorrow"}
_SUBJECTS = {"I": "I", "YOU": "you", "WE": "we", "MOTHER": "mother", "FRIEND": "a friend"}
_SUBJECTS |= {"TEACHER": "the teacher", "CHILD": "the child"}
_PAST = {"BUY": "bought", "SEE": "saw", "FIND": "found", "WANT": "wanted", "SELL": "sold"}
_PAST |= {"PAINT": "painted", "LOSE": "lost", "BRING": "brought"}
_THINGS = ("CAR", "BOOK", "HOUSE", "CUP", "BALL", "CHAIR", "HAT", "BOAT", "KEY", "LAMP")
_QUALITIES = ("RED", "BLUE", "BIG", "SMALL", "NEW", "BROKEN")
NOT, QUESTION = "NOT", "QUESTION"
GLOSSES = (*filter(None, _TIMES), *_SUBJECTS, *_PAST, *_THINGS, *_QUALITIES, NOT, QUESTION)


def _clause(time: str | None, subject: str, verb: str, mark: str | None) -> str:
    who, plain, is_third = _SUBJECTS[subject], verb.lower(), subject not in ("I", "YOU", "WE")
    helper = {"YESTERDAY": "did", "TOMORROW": "will"}.get(time or "", "does" if is_third else "do")
    if mark == QUESTION:
        return f"{helper} {who} {plain}"
    if mark == NOT or helper == "will":
        return f"{who} {helper}{' not' * (mark == NOT)} {plain}"
    return f"{who} {_PAST[verb] if helper == 'did' else plain + 's' * is_third}"


def sentences() -> Iterator[tuple[str, str]]:
    """Every one. Time comes first, a quality follows its thing, and a repeated sign is a plural."""
    parts = product(_TIMES, _SUBJECTS, _THINGS, (1, 2), (None, *_QUALITIES), _PAST)
    for (time, subject, thing, count, quality, verb), mark in product(parts, (None, NOT, QUESTION)):
        glosses = [time, subject, *[thing] * count, quality, verb, mark]
        what = ["the", quality and quality.lower(), thing.lower() + "s" * (count > 1)]
        end = "?" if mark == QUESTION else "."
        words = [_clause(time, subject, verb, mark), *what, _TIMES[time], end]
        yield " ".join(filter(None, glosses)), " ".join(filter(None, words))
