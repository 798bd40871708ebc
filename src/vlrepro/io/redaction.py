"""Takes passwords, tokens and the user's folders out of what is stored, logged or published."""

import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

HIDDEN = "***"
_AFTER_SCHEME = re.compile(r'(?<=://)[^\s"<>]+')
# A token may stand in the user's place. A password may hold a slash, where a port cannot.
_CREDENTIALS = re.compile(r"\A(?:[^/:\[]*:(?!\d+/).*|[^/?#]*)@")
_PARAMETER = re.compile(r"(?<=[?&;#])(?:([^=?&;#]*)=)?([^&#]+)")
# Signatures go by too many names to list, so these are the parameters that are known to be none.
_HARMLESS = re.compile(r"id|file(name)?|name|w|h|width|height|size|format|sslmode", re.I)
_ROOTED = re.compile(r"(hf:|file://)?(?:[A-Za-z]:)?((?:/|~\w*/).*)", re.S)
# A space belongs to the path if a slash soon follows it.
_PATH_IN_PROSE = re.compile(r"""(?<![^\s"'=,(\[])(?:hf:)?/(?:[^\s"',;]| (?=[^\s"',;/]+/))+""")
_CLIMBING = ("..", "home", "Users")  # the last two as tar writes an absolute path


def _without_secrets(match: re.Match[str]) -> str:
    def hide(parameter: re.Match[str]) -> str:
        key = parameter[1]
        if key is None:
            return HIDDEN
        return (
            parameter[0]
            if _HARMLESS.fullmatch(key) and "=" not in parameter[2]
            else f"{key}={HIDDEN}"
        )

    url = match[0].rstrip(".,:;')]")  # the sentence's punctuation
    return _PARAMETER.sub(hide, _CREDENTIALS.sub(f"{HIDDEN}@", url)) + match[0][len(url) :]


def redact_urls(text: str) -> str:
    """Hide the user, the password and the query's values of every URL in `text`."""
    return _AFTER_SCHEME.sub(_without_secrets, text)


def public_path(path: str | Path) -> str:
    """Write an absolute path as counted from the project, or if it lies outside, as `.../NAME`.

    Other text stays as it is, unless it is a relative path through the user's own folder.
    """
    text, user = str(path).replace("\\", "/"), Path.home().name
    if rooted := _ROOTED.fullmatch(text):
        scheme, text = rooted[1] or "", os.path.normpath(os.path.expanduser(rooted[2]))  # noqa: PTH111
    elif text.partition("/")[0] in _CLIMBING and user in text.split("/"):
        scheme = ""
    else:
        return str(path)
    if (full := PurePosixPath(text)).is_relative_to(Path.cwd()):
        return f"{scheme}{full.relative_to(Path.cwd())}"
    return f"{scheme}~" if full.name == user else f"{scheme}.../{full.name}"


def redact(value: Any) -> Any:
    """Make a param fit to publish, or every text in a mapping or list of them."""
    if isinstance(value, Mapping):
        return {key: redact(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact(item) for item in value]
    return redact_urls(public_path(value)) if isinstance(value, str | Path) else value


def redact_prose(value: Any) -> Any:
    """Like `redact`, also for paths that stand inside a message or a command."""
    if isinstance(value, Mapping):
        return {key: redact_prose(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_prose(item) for item in value]
    if not isinstance(value, str):
        return value
    inside = value.replace(f"{Path.cwd()}/", "")
    return redact_urls(_PATH_IN_PROSE.sub(lambda match: public_path(match[0]), inside))
