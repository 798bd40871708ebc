"""Messages for users, the one kind of error meant for them, and how a program ends on it."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from difflib import get_close_matches

AFFECTS_RESULTS = False


class UserError(Exception):
    """A problem the user can fix. The message names the place and the fix."""


def say(message: str) -> None:
    """Standard output is for results; everything else goes to standard error."""
    with suppress(OSError):  # a log on a full disk must not end the work
        print(message, file=sys.stderr, flush=True)


def suggest(word: str, known: Iterable[str]) -> str:
    choices = list(known)
    if nearest := get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {listed(choices, 30)}."


def listed(texts: Sequence[str], most: int = 5, separator: str = ", ") -> str:
    return separator.join(texts[:most]) + f" and {len(texts) - most} more" * (len(texts) > most)


def some_of(names: Sequence[object], most: int = 5) -> str:
    return listed(list(map(repr, names)), most)


def first_line(error: BaseException) -> str:
    """Libraries' messages can run to pages."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:200].rstrip(".")


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Turn expected failures into one message and a non-zero exit. Bugs keep their traceback."""
    try:
        yield
    except UserError as error:
        say(f"Error: {error}")
        raise SystemExit(1) from None
    except SyntaxError as error:  # in a user's edit
        say(f"Error: {error.filename}, line {error.lineno}: {error.msg}. Correct it.")
        raise SystemExit(1) from None
    except BrokenPipeError:
        raise SystemExit(141) from None
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        say(f"Error: {place}{error.strerror or error}")
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        say("Interrupted.")
        raise SystemExit(130) from None
