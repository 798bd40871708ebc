"""Commands' writes are whole or undone, after a kill, on a full disk and beside another run."""

import json
import os
import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
from PIL import Image

from vlrepro.errors import UserError
from vlrepro.families.text_to_image.predictor import SampleFolder
from vlrepro.io.files import write_text
from vlrepro.io.transactions import STAGING, adding_files, adding_rows

NEW, MINE = {"a": "1", "shared/b": "2", "tree/c": "3"}, {"notes": "mine", "shared/d": "mine"}


def content(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def write(folder, files):
    for name, text in files.items():
        write_text(folder / name, text)


def add(folder, then=lambda: None):
    with adding_files(folder, check=lambda _: None) as addition:
        write(addition.path, NEW)
        addition.move_in()
        then()


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def killed_adding(folder, moves):
    """After so many of the three moves."""
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        return
    try:
        left, rename = iter(range(moves)), Path.rename
        Path.rename = lambda *paths: kill() if next(left, None) is None else rename(*paths)
        add(folder, kill)
    finally:
        os._exit(1)


@contextmanager
def room_for(size):
    """No file may grow beyond `size` bytes. As on a full disk, a write then lands in part."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("moves", range(4))
def test_a_killed_run_does_not_block_the_next_or_touch_a_users_files(tmp_path, moves):
    write(tmp_path, MINE)
    killed_adding(tmp_path, moves)
    assert len(content(tmp_path).keys() & NEW) == moves
    add(tmp_path)
    assert content(tmp_path) == MINE | NEW


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_what_a_user_has_worked_on_since_the_kill_is_not_undone(tmp_path):
    killed_adding(tmp_path, 3)
    write(tmp_path, {"tree/c": "edited"})
    with pytest.raises(UserError, match="never overwritten"):
        add(tmp_path)
    assert content(tmp_path) == NEW | {"tree/c": "edited"}


def test_a_failure_leaves_the_folder_as_it_was(tmp_path):
    write(tmp_path, MINE)
    with pytest.raises(ZeroDivisionError):
        add(tmp_path, lambda: 1 / 0)
    with pytest.raises(OSError, match="too large"), room_for(10):
        add(tmp_path / "new/folder")
    assert content(tmp_path) == MINE
    assert {path.name for path in tmp_path.iterdir()} == {"notes", "shared"}


def test_a_second_run_leaves_the_first_alone(tmp_path):
    with adding_files(tmp_path) as addition:
        write(addition.path, NEW)
        with pytest.raises(UserError, match="Another command is writing"):
            add(tmp_path)
    assert content(tmp_path) == NEW
    assert not (tmp_path / STAGING).exists()


def test_rows_are_added_together_or_not_at_all(tmp_path):
    row = {"file_name": "a.png", "seed": 1}
    with adding_rows(table := tmp_path / "t.jsonl", "seed") as add_rows:
        add_rows([row])
        with pytest.raises(OSError, match="too large"), room_for(80):
            add_rows([row, row])
    assert table.read_text() == json.dumps(row) + "\n"


@pytest.mark.parametrize("torn", ['{"fi', '{"file_name": "00001-a.png", "pro'])
def test_pictures_go_on_after_a_torn_row_and_beside_another_run(tmp_path, torn):
    picture, recipe = Image.new("RGB", (2, 2)), {"prompt": "a", "seed": 0}
    SampleFolder(tmp_path).add(picture, recipe)
    with (table := tmp_path / "metadata.jsonl").open("a") as file:
        file.write(torn)
    one, other = SampleFolder(tmp_path), SampleFolder(tmp_path)
    for folder in (one, other, one):
        folder.add(picture, recipe)
    names = [json.loads(line)["file_name"] for line in table.read_text().splitlines()]
    assert names == [f"0000{number}-a.png" for number in range(4)]


def test_a_users_damaged_table_is_left_as_it_is(tmp_path):
    write(tmp_path, mine := {"metadata.jsonl": '{"file_name": "a.png"}\n{"file_name": "b.png"'})
    with pytest.raises(UserError, match="Name another folder"):
        SampleFolder(tmp_path)
    assert content(tmp_path) == mine
