"""Which definitions code reaches: known answers, and random programs against Python itself."""

import importlib
import json
import random
import re
import shutil
import sys
from pathlib import Path

import pytest

from vlrepro.pipeline.code import Source, describe
from vlrepro.pipeline.model_store import (
    UNEDITED_HASHES,
    differing_code,
    edited,
    record_unedited,
    top_packages,
)

LIBRARY = "def f(): return 100\ndef g(): return 200\n"
REGISTRY = "TABLE = {}\ndef register(f):\n    TABLE[f.__name__] = f\n    return f\n"
MARK = "from vlrepro.config.marks import does_not_affect_results\n@does_not_affect_results\n"
RUN = "\ndef run(): return 0"


def write(root, files):
    for name, text in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    return Source(root)


def reach(root, files, **options):
    return write(root, files).reach(["p.main.run"], **options)


def counted(root, main, more=(), **options):
    """Return those of the numbers 100, 200 and 300 that change the hashes of `run` when edited."""
    files = {"p/main.py": main, "p/lib.py": LIBRARY, **dict(more)}
    before, found = reach(root, files, **options).hashes, set()
    for number in (100, 200, 300):
        changed = {name: text.replace(str(number), "7") for name, text in files.items()}
        if reach(root, changed, **options).hashes != before:
            found.add(number)
    return found


@pytest.mark.parametrize(
    "main",
    [
        "from p.lib import f, g\ndef run(): return f()\ndef other(): return g()",
        "from p.lib import f as h\ndef run(): return h()",
        "from p import lib\ndef run(): return lib.f()",
        "from . import lib as l\ndef run(): return l.f.__name__",
        "from .lib import f\nrun = lambda: f()",
        "import p.lib\ndef run(): return p.lib.f()",
        "import p.lib as l\ndef run(): return l.f()",
        "from p.lib import *\ndef run(): return f()",
        "from p.stars import *\ndef run(): return f()",
        "from p import again\ndef run(): return again()",
        "from p.stars import lib\ndef run(): return lib.f()",
        "from p.lib import f as run",
        "def run():\n    from p.lib import f\n    return f()",
        "def run():\n    import p.lib\n    return p.lib.f()",
        "def run():\n    try: from p.lib import f\n    except ImportError: f = None\n    f()",
        "from p.lib import f, g\ndef run(g): return f(g)",
        "from p.lib import f, g\ndef run(): return [g for g in f()]",
        "from p.lib import f\ndef run(): return [f for f in f()]",
        "from p.lib import f\ndef run(f=f): return f()",
        "from p.lib import f\ndef run():\n    def inner(f): ...\n    return f()",
        "from p.lib import f\ndef run(f):\n    def inner():\n        global f\n        f()",
        "from p.lib import f\nclass run:\n    f = f",
        "from p.lib import f, g\nA, B = f, g\ndef run(): return A()",
        "from p.lib import f, g\nTABLE = {'f': f}\nOTHER = {'g': g}\ndef run(): return TABLE",
        f"from p.lib import f, g\n{MARK}def show(): g(300)\ndef run(): return f(), show()",
        "from p.lib import f\nfrom p.quiet import show\ndef run(): return f(), show()",
    ],
)
def test_code_reaches_what_it_names_and_no_more(tmp_path, main):
    more = {
        "p/__init__.py": "from p.lib import f as again",
        "p/stars.py": "from p import lib\nfrom p.lib import *\nfrom p.main import *",
        "p/quiet.py": "from p.lib import g\nAFFECTS_RESULTS = False\ndef show(): g(300)",
    }
    assert counted(tmp_path, main, more) == {100}


@pytest.mark.parametrize(
    "main",
    [
        "from p import lib\ndef run(name): return getattr(lib, name)",
        "from p import lib\ndef run(): return use(lib)",
        "from p import lib\ndef run(name): return lib.__dict__[name]",
        "import p.lib\ndef run(): return use(p)",
        "from p import lib\nCHOSEN = lib\ndef run(): return CHOSEN.f()",
        "from p.lib import f, g\ndef run(name): return globals()[name]",
        "from p.lib import *\ndef run(name): return globals()[name]",
        "from p.lib import f, g\nNAMES = vars()\ndef run(name): return NAMES[name]",
        "from importlib import import_module as load\ndef run(name): return load(name)",
        "import sys\ndef run(name): return sys.modules[name]",
        "def run(text): return eval(text)",
        "def run(kind): return kind.__subclasses__()",
        "import pickle\nfrom p.lib import f, g\ndef run(file): return pickle.load(file)",
        "import torch\nfrom p import lib\ndef run(x): return torch.load(x, weights_only=False)",
        "def run():\n    global lib\n    from p import lib\n    return lib.f()",
        "class run:\n    from p import lib",
        "try: from p.lib import f as h\nexcept ImportError: from p.lib import g as h" + RUN,
    ],
)
def test_code_that_hides_what_it_uses_reaches_all_that_it_might(tmp_path, main):
    assert counted(tmp_path, main) == {100, 200}


SIDE_EFFECTS = [
    "import torch\ntorch.manual_seed(300)",
    "import torch\n_ = torch.manual_seed(300)",
    "import torch\nNOISE: object = torch.randn(300)",
    "import torch\ndef seed(): return torch.manual_seed(300)\n_ = seed()",
    "import torch\ndef seed(): torch.manual_seed(300)\ndef call(f): f()\n_ = call(seed)",
    "import torch\n_ = list(map(torch.manual_seed, [300]))",
    "import torch\ndef unused(x=torch.manual_seed(300)): ...",
    "import torch\nclass Unused:\n    x = torch.manual_seed(300)",
    "import torch\nclass Net(torch.nn.Module):\n    size = 300\nNET = Net()",
    "import torch\ntorch.nn.ReLU.forward = lambda self, x: 300",
    "from p.registry import TABLE\nTABLE['a'] = 300",
    "from p.registry import TABLE\n_ = TABLE.setdefault('a', 300)",
    "from p.registry import register\n@register\ndef unused(): return 300",
    "from p.registry import register\n@register\nclass Unused:\n    x = 300",
    "from p.registry import register\nclass A:\n    @register\n    def f(self): return 300",
    "from p.registry import register\ndef named(n): return register\n@named(1)\ndef f(): 1 + 300",
    "from p.registry import *\nfrom functools import partial\n@partial(register)\ndef f(): 1 + 300",
    "from p.later import register\n@register\ndef unused(): return 300",
    "from timm.models import register_model\n@register_model\ndef unused(): return 300",
    "from plugins import Plugin\nclass Unused(Plugin):\n    x = 300",
    "from p.hooked import Base\nclass Unused(Base):\n    x = 300",
    "class Meta(type): ...\nclass Unused(metaclass=Meta):\n    x = 300",
    "X = 0\ndef change():\n    global X\n    X = 300\n_ = change()",
    "X = 0\nX += 300",
    "X = 0\nX = 300",
    "def f(): ...\ndef f(): return 300",
    "Y = (X := 300)",
    "if True:\n    def f(): return 300",
    "def __getattr__(name): return 300",
]
NO_SIDE_EFFECTS = [
    "X = 300\nY: int = X + 1",
    "import re\nfrom pathlib import Path\nX = re.compile('300'), Path('a').with_name('b')",
    "from functools import lru_cache\n@lru_cache(maxsize=300)\ndef f(): print()",
    "import torch\nclass Net(torch.nn.Module):\n    @torch.no_grad()\n    def f(self): print(300)",
    "from dataclasses import dataclass\n@dataclass(frozen=True)\nclass A:\n    x: int\nX = A(300)",
    "class A:\n    def __init__(self, x):\n        self.x = x\nclass B(A): ...\nX = B(300)",
    "from contextlib import contextmanager\n@contextmanager\ndef c(): yield print()\n"
    "@c()\ndef f(): return 300",
    "X = lambda: print(300)",
    "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from p.loud import A",
]


@pytest.mark.parametrize("text", [*SIDE_EFFECTS, *NO_SIDE_EFFECTS])
def test_only_side_effects_count_in_a_module_that_is_only_imported(tmp_path, text):
    more = {
        "p/between.py": "from p.side import x\ndef unused(): return x",
        "p/side.py": text,
        "p/registry.py": REGISTRY,
        "p/later.py": f"def register(f): return f\n{REGISTRY}",
        "p/hooked.py": "class Root:\n    def __init_subclass__(cls): ...\nclass Base(Root): ...",
        "p/loud.py": "print(300)",
    }
    main = "from p.between import unused\ndef other(): unused()" + RUN
    assert counted(tmp_path, main, more) == ({300} if text in SIDE_EFFECTS else set())


@pytest.mark.parametrize(
    ("start", "one", "other"),
    [
        ("X = 1", "X = 2", "run = X"),
        ("X = [1]", "X.append(2)", "run = [*X]"),
        (REGISTRY, "@register\ndef f(): ...", "run = [*TABLE]"),
        (f"{REGISTRY}run = TABLE", "@register\ndef f(): ...", "@register\ndef g(): ..."),
        ("from p import lib\ndef run(): f()", "lib.f = print", "from p.lib import f"),
        ("def run(): f()", "from p.lib import *", "def f(): ..."),
        ("def run(): f()", "from p.lib import f", "from p.lib import g as f"),
    ],
)
def test_order_counts_where_it_can_matter(tmp_path, start, one, other):
    first, second = (
        reach(tmp_path, {"p/lib.py": LIBRARY, "p/main.py": "\n".join([start, *lines])}).hashes
        for lines in ([one, other], [other, one])
    )
    assert first != second


def test_moving_and_adding_definitions_and_their_imports_changes_nothing(tmp_path):
    before = reach(tmp_path, {"p/main.py": "X = 1\ndef run(): return X"}).hashes
    main = "import numpy\nfrom p import lib\ndef run(): return X\ndef f(): numpy.sum(lib)\nX = 1"
    assert reach(tmp_path, {"p/main.py": main, "p/lib.py": LIBRARY}).hashes == before


def test_swapping_what_two_imported_names_stand_for_counts(tmp_path):
    files = {"p/main.py": "from p.names import a, b\ndef run(): a(b())", "p/lib.py": LIBRARY}
    first, second = (
        reach(tmp_path, {**files, "p/names.py": f"from p.lib import {names}"}).hashes
        for names in ("f as a, g as b", "g as a, f as b")
    )
    assert first != second


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("def run(x: A) -> 'list[A]':\n    y: A = x", False),
        ("class run(Protocol):\n    x: A", False),
        ("@dataclass\nclass run:\n    def f(self, x: A): ...", False),
        ("@dataclass\nclass run:\n    x: Choice\n    y: Literal['A']", False),
        ("@dataclass\nclass run:\n    x: A", True),
        ("@dataclass\nclass run:\n    x: list['A']", True),
        ("import pydantic\nclass run(pydantic.BaseModel):\n    x: A | None", True),
        ("import pydantic\n@pydantic.validate_call\ndef run(x: A): ...", True),
        ("def f(x: A): ...\ndef run(): return get_type_hints(f)", True),
        ("def f(x: A): ...\ndef run(): return f.__annotations__", True),
        ("def run(): return get_args(Choice)", True),
    ],
)
def test_an_annotation_counts_only_where_it_is_read(tmp_path, text, counts):
    start = "from dataclasses import dataclass\n"
    start += "from typing import Literal, Protocol, get_args, get_type_hints\n"
    start += "class A:\n    x = 300\nChoice = Literal[300]\n"
    assert counted(tmp_path, start + text) == ({300} if counts else set())


def test_the_annotations_of_a_users_function_count_since_its_settings_take_those_types(tmp_path):
    main = "class A:\n    x = 300\ndef run(step, x: A): ..."
    assert counted(tmp_path, main, annotated=["p.main.run"]) == {300}


def test_packages_and_data_files_belong_to_the_definitions_that_use_them(tmp_path):
    main = (
        "import numpy, scipy, avif, os\ndef run(): numpy.load('a.npy')\ndef f(): scipy.x('b.npy')"
    )
    source = write(tmp_path, {"vlrepro/main.py": main, "vlrepro/a.npy": "", "vlrepro/b.npy": ""})
    found = source.reach(["vlrepro.main.run"])
    assert found.used_packages == {"numpy", "avif"}  # which is imported for its side effects
    assert found.packages.keys() == {"numpy", "avif", "scipy"}
    assert [unit for unit in found.hashes if unit.endswith(".npy")] == ["vlrepro/a.npy"]


@pytest.mark.parametrize("text", ["print()", "_ = print()", "import p.loud"])
def test_stored_hashes_notice_a_new_side_effect(tmp_path, text):
    main = "from p.lib import f\ndef other(): f()" + RUN
    hashes = reach(
        tmp_path, {"p/main.py": main, "p/lib.py": LIBRARY, "p/loud.py": "print()"}
    ).hashes
    assert write(tmp_path, {"p/lib.py": LIBRARY + "X = 1"}).changed(hashes) == []
    assert "src/p/lib.py" in describe(write(tmp_path, {"p/lib.py": text}).changed(hashes))[0]


def test_a_model_carries_a_package_that_its_code_only_imports(tmp_path):
    main = "from custom.mine import f\ndef other(): f()" + RUN
    source = write(tmp_path, {"vlrepro/main.py": main, "custom/mine.py": LIBRARY})
    hashes = source.reach(["vlrepro.main.run"]).hashes
    assert [path.name for path in top_packages(source, hashes)] == ["custom", "vlrepro"]


OLD_FILES = {
    "vlrepro/main.py": "from vlrepro.settings import A\ndef run(): return A(100)",
    "vlrepro/settings.py": "import os\nclass A:\n    x = os.sep, 200",
}
# As version 0.2.0 gave them.
OLD_HASHES = {
    "vlrepro/main.py": "6fb2d74b8f70c6f3",
    "vlrepro/settings.py": "4f53cda18c2baa0c",
    "vlrepro/settings.py:A": "8e5a957b57bcdc60",
}


@pytest.mark.parametrize(
    ("number", "other"), [("300", []), ("100", ["main"]), ("200", ["settings"])]
)
def test_a_model_of_version_0_2_is_judged_by_the_code_that_it_carries(tmp_path, number, other):
    write(tmp_path / "carried", OLD_FILES)
    running = write(tmp_path / "src", {n: t.replace(number, "7") for n, t in OLD_FILES.items()})
    differing = differing_code(running, OLD_HASHES, tmp_path / "carried")
    assert sorted({Path(unit.partition(":")[0]).stem for unit in differing}) == other


def test_only_edits_that_it_reaches_make_code_edited(tmp_path):
    def edits(text):
        source = write(tmp_path, {"vlrepro/main.py": text})
        return describe(edited(source, source.reach(["vlrepro.main.run"]).hashes))

    write(tmp_path, OLD_FILES)
    record_unedited(tmp_path)
    assert edits(OLD_FILES["vlrepro/main.py"] + "\ndef mine(): ...") == []
    assert edits("def run(): ...") == ["src/vlrepro/main.py (run)"]
    old_record = {"format_version": 1, "code": OLD_HASHES}
    (tmp_path / UNEDITED_HASHES).write_text(json.dumps(old_record))
    assert not any("main.py" in each for each in edits(OLD_FILES["vlrepro/main.py"]))
    assert edits("def run(): ...") == ["src/vlrepro/main.py (run)"]


def random_program(rng, has_side_effects):
    """Return the files of a package whose `run` sums some of the four-digit numbers in it."""
    files, known, numbers = {"p/registry.py": REGISTRY}, [], iter(range(1000, 9999))

    def use(module, imports, inner_imports):
        """Return a call of an earlier definition, which is imported in one of many ways."""
        other, name = rng.choice(known)
        if other == module:
            return f"{name}()"
        statement, call = rng.choice(
            [
                (f"from p.{other} import {name}", name),
                (f"from .{other} import {name} as my_{name}", f"my_{name}"),
                (f"from p import {other}", f"{other}.{name}"),
                (f"import p.{other}", f"p.{other}.{name}"),
                (f"import p.{other} as my_{other}", f"my_{other}.{name}"),
            ]
        )
        rng.choice([imports, inner_imports]).append(statement)
        return f"{call}()"

    for module in ("a", "b", "c", "main"):
        imports, blocks = ["from p.registry import TABLE, register"], []
        for name in [f"{module}{n}" for n in range(3)] + (["run"] if module == "main" else []):
            is_constant, inner = rng.random() < 0.3, []
            count = rng.randint(name == "run", 2) if known else 0
            calls = [use(module, imports, imports if is_constant else inner) for _ in range(count)]
            total = " + ".join([str(next(numbers)), *calls])
            if name == "run" and has_side_effects:
                total += " + sum(f() for f in TABLE.values())"
            body = "".join(f"    {line}\n" for line in [*inner, f"return {total}"])
            blocks.append(f"{name} = lambda: {total}" if is_constant else f"def {name}():\n{body}")
            known.append((module, name))
            if has_side_effects and name != "run" and rng.random() < 0.4:
                number = next(numbers)
                effects = [
                    f"@register\ndef extra_{name}(): return {number}",
                    f"TABLE['{name}'] = lambda: {number}",
                    f"_{name} = TABLE.setdefault('{name}', lambda: {number})",
                    f"def {name}(before={name}): return before() + {number}",
                ]
                blocks.append(rng.choice(effects))
        files[f"p/{module}.py"] = "\n".join([*imports, *blocks])
    return files


def result_of(root):
    try:
        importlib.invalidate_caches()
        return importlib.import_module("p.main").run()
    finally:
        shutil.rmtree(root / "p/__pycache__", ignore_errors=True)
        for name in [name for name in sys.modules if name.partition(".")[0] == "p"]:
            del sys.modules[name]


@pytest.mark.parametrize("has_side_effects", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_hashes_change_with_a_programs_result(tmp_path, monkeypatch, seed, has_side_effects):
    """And only with that, unless it has side effects."""
    monkeypatch.syspath_prepend(tmp_path)
    files = random_program(random.Random(seed), has_side_effects)
    hashes, result = reach(tmp_path, files).hashes, result_of(tmp_path)
    for number in re.findall(r"\d{4}", "".join(files.values())):
        changed = {name: text.replace(number, "7") for name, text in files.items()}
        is_rerun = reach(tmp_path, changed).hashes != hashes
        is_other = result_of(tmp_path) != result
        assert is_rerun == is_other or (is_rerun and has_side_effects), number
