"""Other trainers' layouts, each with its right reading."""

import json

import pytest

from sources import settings
from support import new_project, run_stages, shared, the_error
from vlrepro.data.images import decode
from vlrepro.data.inspection import inspect_source
from vlrepro.data.sources.recognise import open_source
from vlrepro.errors import UserError
from vlrepro.project.presets import parse_change

# Those that are not read, and name what would be. All others must give their pairs.
EXPLAINED = {
    "cp1250-czech-txt": {"encoding": "cp1250"},
    "cp1250-polish-txt": {"encoding": "cp1250"},
    "masks-captioned-too": {"exclude": ("*-masklabel.*",)},
    "jxl": None,
    "xlsx-in-folder": None,
}


def inspected(capsys, source, changes):
    message = ""
    try:
        inspect_source(settings(source=str(source), **changes), open_source, print_pairs=True)
    except UserError as error:
        message = str(error)
    out, err = capsys.readouterr()
    return plain(json.loads(line).values() for line in out.splitlines()), err + message


def plain(pairs):
    return sorted((name.rpartition("/")[2], text.split()) for name, text in pairs)


def test_each_layout_is_read_rightly_or_explained(capsys, subtests):
    cases = sorted(shared("layouts").glob("*/expected.json"))
    assert len(cases) == 33
    for path in cases:
        expected, name = json.loads(path.read_bytes()), path.parent.name
        changes = {
            k.removeprefix("data."): v for k, v in map(parse_change, expected.get("set", []))
        }
        source = path.parent / expected["source"]
        with subtests.test(name):
            pairs, said = inspected(capsys, source, changes)
            if "stage" not in expected:  # the next test has those
                words = expected["or_says"] if name in EXPLAINED else expected.get("says", [])
                assert [word for word in words if word not in said] == []
            if EXPLAINED.get(name):
                pairs, _ = inspected(capsys, source, EXPLAINED[name])
            if "pairs" in expected and EXPLAINED.get(name, True):
                assert pairs == plain(expected["pairs"])
            if "centre_rgb" in expected:
                image = decode((source / expected["pairs"][0][0]).read_bytes())
                centre = image.getpixel((image.width // 2, image.height // 2))
                assert centre == pytest.approx(expected["centre_rgb"], abs=6)


@pytest.mark.slow
def test_a_layout_that_only_a_later_stage_can_judge_is_refused_there(tmp_path):
    """The only such case has captions that the default text encoder cannot read."""
    cases = {
        path: json.loads(path.read_bytes()) for path in shared("layouts").glob("*/expected.json")
    }
    ((path, expected),) = (case for case in cases.items() if "stage" in case[1])
    project = new_project(tmp_path, "text-to-image", data=path.parent / expected["source"])
    run_stages(project, "link", "download", "preprocess")
    message = the_error(run_stages(project, expected["stage"], check=False))
    assert [word for word in expected["says"] if word not in message] == []
