"""Finds a spaCy pipeline's folder, and fetches a published one at its first use."""

import re
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from vlrepro.errors import UserError, say
from vlrepro.families.captioner.parser import StandInParser
from vlrepro.io.files import cache_folder
from vlrepro.io.locks import file_lock

KEY = "params.yaml: text.parser"
_SECONDS_TO_FETCH = 900


def find_parser(reference: str) -> Path:
    """`reference` is a folder, `name@version`, or `stand-in` for the parser without spaCy."""
    folder = Path(reference).expanduser()
    if folder.is_dir():
        # An installed package keeps the pipeline one level down.
        configs = [*folder.glob("config.cfg")] or sorted(folder.glob("*/config.cfg"))
        if len(configs) != 1:
            raise UserError(
                f"{KEY} is {reference}, which is not one spaCy pipeline. "
                "Name the folder that holds its config.cfg."
            )
        return configs[0].parent
    if reference == StandInParser.NAME:
        return _stand_in_folder()
    if not (named := re.fullmatch(r"([a-z]\w*)@(\d[\w.]*)", reference, re.ASCII)):
        raise UserError(
            f"{KEY} is {reference}, which is no folder. Correct the path, or give a name and "
            "a version, such as en_core_web_sm@3.8.0."
        )
    name, version = named.groups()
    package = find_spec(name)
    for place in (package and package.submodule_search_locations) or []:
        if (installed := Path(place, f"{name}-{version}")).is_dir():
            return installed
    return fetch(name, version, ("spaCy's download", "conda-forge"))


def _stand_in_folder() -> Path:
    folder = cache_folder() / "parsers" / StandInParser.NAME
    with file_lock(folder.with_suffix(".lock"), "writing a parser"):
        if not (folder / "config.cfg").is_file():
            StandInParser().save(folder)
    return folder


def _command(route: str, name: str, version: str, target: Path) -> list[str]:
    if route == "conda-forge":
        options = ["--yes", "--quiet", "--no-deps", "--override-channels", "--channel", route]
        package = f"spacy-model-{name}=={version}"
        return ["micromamba", "create", *options, "--prefix", str(target), package]
    # What follows --direct goes to pip, which must leave the pinned environment as it is.
    options = ["--direct", "--no-deps", "--retries", "1", "--target", str(target)]
    return [sys.executable, "-m", "spacy", "download", f"{name}-{version}", *options]


def _failure(command: list[str]) -> str | None:
    if shutil.which(command[0]) is None:
        return f"{command[0]} is not on the PATH"
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS_TO_FETCH,
        )
    except subprocess.TimeoutExpired:
        return "it timed out"
    if not result.returncode:
        return None
    lines = [line.strip() for line in result.stderr.splitlines() if line.strip()]
    errors = [line for line in lines if re.match("error|critical", line, re.I)] or lines[::-1]
    return next(iter(errors), f"exit status {result.returncode}")[:200].rstrip(".")


def fetch(name: str, version: str, routes: tuple[str, ...]) -> Path:
    """Into the user's cache, by the first route that works. A folder there is always whole."""
    folder, failures = cache_folder() / "parsers" / f"{name}-{version}", []
    if folder.is_dir():
        return folder
    with file_lock(folder.parent / ".lock", "fetching a parser"):
        for route in routes:
            if folder.is_dir():
                break
            say(f"Fetching the parser {name} {version} by {route}.")
            with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial") as scratch:
                failure = _failure(_command(route, name, version, Path(scratch, "target")))
                config = next(Path(scratch).rglob(f"{folder.name}/config.cfg"), None)
                if config and not failure:
                    shutil.copytree(config.parent, Path(scratch, "whole")).rename(folder)
                else:
                    failures.append(f"{route}: {failure or 'it holds no pipeline'}")
    if not folder.is_dir():
        raise UserError(
            f"{KEY} is {name}@{version}, which could not be fetched ({'; '.join(failures)}). "
            "Check the name and the connection. Or run `python -m spacy download "
            f"{name}-{version} --direct` on a machine that reaches GitHub, copy the installed "
            f"{name} folder here, and name that folder in text.parser."
        )
    return folder
