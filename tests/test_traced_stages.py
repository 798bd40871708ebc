"""Runs every stage under a tracer, and finds in its fingerprint each function that it ran."""

import ast
import inspect
import sys
import threading
from collections import defaultdict
from contextlib import contextmanager
from functools import cache
from itertools import islice, pairwise
from pathlib import Path

import pytest

from support import append
from vlrepro.config.lazy import resolve
from vlrepro.doctor.tiny import run_stage, stage_calls, tiny_families, write_tiny_params
from vlrepro.families.registry import find_family
from vlrepro.io.layout import MODELS
from vlrepro.io.provenance import SOURCE
from vlrepro.pipeline.code import Source
from vlrepro.pipeline.evaluating import HeldOut
from vlrepro.pipeline.family import EVALUATE, LINK
from vlrepro.pipeline.fingerprints import Fingerprints

MARKED, IMPORTING = "marked", "importing"


class Trace:
    """Notes the stack of every call of a function under `root`, in any thread."""

    def __init__(self, root):
        self.root, self._prefix = root, f"{root}/"
        self.stacks = defaultdict(set)  # by part; each has only our frames, the outermost first
        self._part = None

    @contextmanager
    def of(self, part):
        self._part = part
        threading.settrace(self._notice)  # a pool's threads keep it for later parts
        sys.settrace(self._notice)
        try:
            yield
        finally:
            sys.settrace(None)
            threading.settrace(None)
            self._part = None

    def _notice(self, frame, *_):
        """Returning None, it hears of calls alone, and of no line or return."""
        if frame.f_code.co_filename.startswith(self._prefix):
            stack = []
            while frame:
                if (code := frame.f_code).co_filename.startswith(self._prefix):
                    stack.append((code.co_filename, code.co_firstlineno, code.co_name))
                frame = frame.f_back
            self.stacks[self._part].add(tuple(reversed(stack)))

    def ran(self, part, fingerprint, entries=()):
        """Return the definitions that ran, but for those that only marked code led to.

        Marked code, such as a driver, also calls what it was handed. So all counts again from
        where it calls something in the `fingerprint`, or leads to one of the stage's `entries`.
        """
        found = set()
        for stack in self.stacks[part]:
            units = [unit_of(self.root, *frame) for frame in stack]
            if IMPORTING in units:
                continue
            counted, counts = {*entries}, True
            for caller, unit in pairwise([None, *units]):
                if unit == MARKED:
                    counts = False
                elif counts or unit in counted or (caller == MARKED and unit in fingerprint):
                    counts = True
                    counted.add(unit)
                    found.add(unit)
        return found


@cache
def statements_of(path):
    return ast.parse(path.read_text()).body if path.is_file() else []


@cache
def unit_of(root, file, line, name):
    """Name the definition with this line, without the code under test."""
    path = Path(file)
    packages = (root / folder / "__init__.py" for folder in path.relative_to(root).parents)
    tops = [node for each in (path, *packages) for node in statements_of(each)]
    if name == "<module>":
        return IMPORTING
    if any(ast.unparse(n) == "AFFECTS_RESULTS = False" for n in tops if isinstance(n, ast.Assign)):
        return MARKED
    node = next(node for node in statements_of(path) if line <= node.end_lineno)
    if "does_not_affect_results" in map(ast.unparse, getattr(node, "decorator_list", [])):
        return MARKED
    defined = getattr(node, "name", None) or ast.unparse(node).split()[0].rstrip(":,")
    return f"{path.relative_to(root).as_posix()}:{defined}"


def unit_named(dotted):
    code = inspect.unwrap(resolve(dotted)).__code__
    return unit_of(SOURCE, code.co_filename, code.co_firstlineno, code.co_name)


def run_traced(family, changes):
    """Run the family's tiny preset, and then its model. Return the trace and the fingerprints."""
    write_tiny_params(family, changes)
    trace, calls = Trace(SOURCE), stage_calls(family)
    for call in calls:
        family.runner(call.stage)  # its imports are slow under a tracer
        with trace.of(call.stage.name):
            run_stage(call)
    (scoring,) = (call for call in calls if call.stage.name == EVALUATE)
    rows = list(islice(family.load(scoring.stage.rows)(scoring.params), 2))
    with trace.of("the model"):
        assert HeldOut(family.load(family.predictor)(MODELS), rows, "test").predictions
    return trace, Fingerprints(family, scoring.params, Source())


# With these, a U-Net's training loads more code by name.
OPTIONAL_CODE = {"unets.base.train.final_weights": "samples", "unets.base.selection.steps": 2}
CASES = [pytest.param(each.full_name, {}, id=each.full_name) for each in tiny_families()]
CASES.append(pytest.param("text-to-image", OPTIONAL_CODE, id="optional-code"))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "changes"), CASES)
def test_a_fingerprint_has_every_function_that_its_stage_ran(tmp_path, monkeypatch, name, changes):
    monkeypatch.chdir(tmp_path)
    trace, prints = run_traced(family := find_family(name), changes)
    missing = {}
    for stage in prints.stages:
        fingerprint = prints.inputs(stage)[0].hashes
        entries = {unit_named(each) for each in family.code_of(stage)} - {MARKED}
        ran = trace.ran(stage.name, fingerprint, entries)
        missing[stage.name] = ran - fingerprint.keys()
        own = unit_named(family.absolute(stage.unless or stage.function))
        assert own in ran or (stage.name == LINK and ran), f"{stage.name} was not traced"
    model = prints.predicting().hashes
    ran = trace.ran("the model", model)
    missing["the model"] = {unit for unit in ran - model.keys() if not unit.endswith(":HeldOut")}
    assert {part: units for part, units in missing.items() if units} == {}


HIDING = """
from concurrent.futures import ThreadPoolExecutor
from vlrepro.config.marks import does_not_affect_results

def drawn(): ...
def hidden(): ...
def hidden_in_a_thread(): ...

@does_not_affect_results
def preview():
    drawn()

@does_not_affect_results
def drive(function, load):
    function(load)

def stage(load):
    preview()
    load("hiding.hidden")()
    with ThreadPoolExecutor() as pool:
        pool.submit(load("hiding.hidden_in_a_thread"))
"""


def test_the_trace_finds_what_a_fingerprint_lacks(tmp_path, monkeypatch):
    append(tmp_path / "hiding.py", HIDING)
    monkeypatch.syspath_prepend(tmp_path)
    trace, fingerprint = Trace(tmp_path), Source(tmp_path).reach(["hiding.stage"]).hashes
    with trace.of("stage"):
        resolve("hiding.drive")(resolve("hiding.stage"), resolve)
    missing = trace.ran("stage", fingerprint) - fingerprint.keys()
    assert missing == {"hiding.py:hidden", "hiding.py:hidden_in_a_thread"}
