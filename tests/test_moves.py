"""An upgrade finds each released definition, and carries edits and imports to its new place."""

import re
from textwrap import dedent

import pytest

from releases import FIRST_RELEASE, SECOND_RELEASE, released_files
from vlrepro.config.migrations import MIGRATIONS
from vlrepro.io.provenance import PACKAGE
from vlrepro.project.repository import Conflict
from vlrepro.project.upgrade.edits import Carrier, with_new_references
from vlrepro.project.upgrade.library import Library, Moves, Name, Table, read_table
from vlrepro.project.upgrade.trained import hash_code


@pytest.fixture(scope="module")
def today():
    paths = (p for p in PACKAGE.rglob("*") if p.is_file() and "__pycache__" not in p.parts)
    return Library({p.relative_to(PACKAGE.parent).as_posix(): p.read_bytes() for p in paths})


@pytest.mark.parametrize(("release", "steps"), [(FIRST_RELEASE, 0), (SECOND_RELEASE, 1)])
def test_every_public_definition_of_a_release_is_found_or_listed_as_removed(today, release, steps):
    files = released_files(release)
    old = Library({p.removeprefix("src/"): files[p] for p in files if p.startswith("src/")})
    assert hash_code(old) == MIGRATIONS[steps].earlier_release
    moves = Moves(old, today, [read_table(each.version) for each in MIGRATIONS[steps:]])
    names = [Name(module, name) for module in old.paths for name in old.module(module).definitions]
    public = [n for n in names if not n.name.startswith("_") and n.name != "AFFECTS_RESULTS"]
    lost = [str(name) for name in public if not (moves.definition(name) or moves.is_removed(name))]
    lost += [m for m in old.paths if not (moves.module(m) or moves.is_removed(Name(m)))]
    presets = (path for path in old.files if "/presets/" in path)
    lost += [path for path in presets if moves.file(path) not in today.files]
    assert not lost, "List these in src/vlrepro/project/upgrade/moves/."


OLD = {
    "__init__.py": "",
    "parts/__init__.py": "",
    "parts/presets/small.yaml": "width: 1\n\ndepth: 1\n",
    "parts/scale.py": '''\
        """Scaling."""

        import math

        from vlrepro.parts.shift import shifted

        LIMIT = 3


        def scaled(x):
            """Twice."""
            y = 2 * x
            y = shifted(y)
            z = y
            return min(z, LIMIT)


        def root(x):
            return math.sqrt(x)


        def unused(x):
            return -x
        ''',
    "parts/shift.py": """\
        def shifted(x):
            return x + 1
        """,
    "stages.py": "def main():\n    return 1\n",
}
NEW = {
    "__init__.py": "",
    "maths/__init__.py": "",
    "maths/presets/small.yaml": "width: 1\n\ndepth: 2\n",
    "maths/affine.py": '''\
        """Affine maps."""

        LIMIT = 3


        def translate(x):
            """Add one."""
            return x + 1


        def scaled(x):
            """Double a number, and add one."""
            y = 2 * x
            y = translate(y)
            z = y
            return min(z, LIMIT)
        ''',
    "maths/roots.py": """\
        def root(x):
            return x**0.5
        """,
}
TABLE = """\
parts.* -> maths.*
parts.scale -> maths.affine
parts.shift -> maths.affine
parts.shift:shifted -> maths.affine:translate
parts.scale:unused -> removed
stages -> removed
"""
SCALE, AFFINE = "parts/scale.py", "maths/affine.py"


def library(files):
    return Library({f"vlrepro/{path}": dedent(text).encode() for path, text in files.items()})


def new_moves():
    return Moves(library(OLD), library(NEW), [Table.parse(TABLE)])


def carried(*edits, added=None, moves=None):
    """The files that differ from the new library after these edits of the old, and the warnings."""
    files = {path: dedent(text) for path, text in OLD.items()} | (added or {})
    for path, old, new in edits:
        assert old in files[path]
        files[path] = files[path].replace(old, new, 1)
    carrier = Carrier(moves or new_moves(), library(files))
    carrier.carry()
    changed = {
        path.removeprefix("vlrepro/"): content if type(content) is Conflict else content.decode()
        for path, content in carrier.files.items()
        if content != library(NEW).files.get(path)
    }
    return changed, carrier.warnings


def test_edits_of_two_merged_files_land_in_one_despite_new_names_and_docstrings():
    changed, warnings = carried(
        (SCALE, "y = 2 * x", "y = shifted(3 * x)"), ("parts/shift.py", "x + 1", "x + 5")
    )
    wanted = dedent(NEW[AFFINE]).replace("2 * x", "translate(3 * x)").replace("x + 1", "x + 5")
    assert (changed, warnings) == ({AFFINE: wanted}, [])


def test_an_edit_takes_along_its_imports_and_its_new_definitions():
    changed, warnings = carried(
        (SCALE, "import math\n", "import math\nfrom statistics import mean\n"),
        (
            SCALE,
            "def unused",
            "def _gain():\n    return mean([root(16), math.e * 0])\n\n\ndef unused",
        ),
        (SCALE, "LIMIT = 3", "LIMIT = 99"),
        (SCALE, "y = 2 * x", "y = 5 * _gain() * x"),
    )
    assert (list(changed), warnings) == ([AFFINE], [])
    scope = {"root": lambda x: x**0.5}
    exec(changed[AFFINE].replace("from vlrepro.maths.roots import root", "pass", 1), scope)
    assert scope["scaled"](1) == 11
    assert "from vlrepro.maths.roots import root\n" in changed[AFFINE]


@pytest.mark.parametrize(
    ("edit", "file"),
    [
        ((SCALE, "math.sqrt(x)", "math.sqrt(x + MINE)"), "maths/roots.py"),  # both changed the line
        ((SCALE, "return -x", "return MINE"), AFFINE),  # the definition is gone
        (("stages.py", "return 1", "return MINE"), "stages.py"),  # so is the file
        ((SCALE, "vlrepro.parts.shift import", "custom.MINE import"), AFFINE),
        ((SCALE, "LIMIT = 3", "LIMIT = 3\nAFFECTS_RESULTS = False  # MINE"), AFFINE),
        ((SCALE, "LIMIT = 3", "LIMIT = 3\ntranslate = 'MINE'"), AFFINE),  # the name is now taken
        ((SCALE, "LIMIT = 3", "LIMIT = = MINE"), SCALE),
    ],
)
def test_an_edit_without_a_clear_place_is_a_conflict(edit, file):
    changed, _ = carried(edit)
    assert list(changed) == [file]
    conflict = changed[file]
    assert b"MINE" in conflict.marked
    assert b"MINE" in conflict.ours
    assert conflict.theirs == library(NEW).files.get(f"vlrepro/{file}")
    assert conflict.theirs is None or b"<<<<<<< yours\n" in conflict.marked


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import math\n", "import math  # MINE\n"),
        ("import math\n", "import math\nimport MINE\n"),
        ("LIMIT = 3", "# MINE\nLIMIT = 3"),
        ("LIMIT = 3", "LIMIT = 3; MINE = 1"),
        ("return -x\n", "return -x\n\n\nprint('MINE')\n"),
        ("return -x\n", "return -x\n# MINE\n"),
        ("return -x\n", "return -x\n\n\ndef scaled(x):\n    return 'MINE'\n"),
    ],
)
def test_comments_and_statements_are_carried_too(old, new):
    changed, _ = carried((SCALE, old, new))
    assert list(changed) == [AFFINE]
    assert re.search(r"MINE(?![\s\S]*def scaled)" if "def" in new else "MINE", changed[AFFINE])


def test_reformatting_is_no_edit():
    assert carried((SCALE, "math.sqrt(x)", "math.sqrt(\n        x,\n    )")) == ({}, [])


def test_an_edit_that_uses_what_is_gone_is_named():
    _, (warning,) = carried((SCALE, "y = 2 * x", "y = unused(x)"))
    assert f"src/vlrepro/{AFFINE} uses unused" in warning


def test_a_users_files_inside_the_library_follow_their_package():
    moves = new_moves()
    added = {
        "parts/mine.py": "from .shift import shifted\nGAIN = 7\n",
        "parts/presets/my.yaml": "a",
    }
    changed, _ = carried(
        (SCALE, "import math\n", "import math\nfrom vlrepro.parts.mine import GAIN\n"),
        (SCALE, "2 * x", "GAIN * x"),
        ("parts/presets/small.yaml", "width: 1", "width: 8"),
        added=added,
        moves=moves,
    )
    assert "from vlrepro.maths.mine import GAIN\n" in changed.pop(AFFINE)
    assert changed == {
        "maths/mine.py": "from vlrepro.maths.affine import translate as shifted\nGAIN = 7\n",
        "maths/presets/my.yaml": "a",
        "maths/presets/small.yaml": "width: 8\n\ndepth: 2\n",
    }
    new, _ = with_new_references("run.sh", b"python src/vlrepro/parts/mine.py", moves)
    assert new == b"python src/vlrepro/maths/mine.py"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            "if x:\n    from vlrepro.parts.scale import LIMIT as most, root, shifted  # é\r\n",
            "if x:\r\n    from vlrepro.maths.affine import LIMIT as most, translate as shifted\r\n"
            "    from vlrepro.maths.roots import root  # é\r\n",
        ),
        (
            "from vlrepro.parts import scale\nscale.scaled(scale.root(1))",
            "from vlrepro.maths import affine as scale\nimport vlrepro.maths.roots\n"
            "scale.scaled(vlrepro.maths.roots.root(1))",
        ),
        (
            "import vlrepro.parts.shift\nvlrepro.parts.shift.shifted(1)",
            "import vlrepro.maths.affine\nvlrepro.maths.affine.translate(1)",
        ),
        ("from vlrepro.parts.shift import *", "from vlrepro.maths.affine import *"),
        ("f('vlrepro.parts.scale.root')", "f('vlrepro.maths.roots.root')"),
        ("from .shift import shifted\nimport vlrepro\nTAG = 'vlrepro.parts_used'", None),
    ],
)
def test_a_users_code_follows_what_it_names(old, new):
    rewritten = with_new_references("src/custom/mine.py", old.encode(), new_moves())
    assert rewritten == ((new or old).encode(), [])


def test_a_users_code_that_names_what_is_gone_gets_a_warning():
    code = b"from vlrepro.parts.scale import unused\n"
    assert with_new_references("plot.py", code, new_moves()) == (
        code,
        ["plot.py uses vlrepro.parts.scale.unused, which is gone. Correct it."],
    )
