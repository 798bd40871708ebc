"""What `make repro` does when a linked folder has moved, since DVC fails on such a link."""

import runpy

from vlrepro.io.files import write_text
from vlrepro.io.layout import FINGERPRINTS
from vlrepro.io.links import write_links


def test_a_dangling_link_makes_the_first_stage_due(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (images := tmp_path / "images").mkdir()
    write_links({"images": images, "source": None})
    write_text(output := FINGERPRINTS / "local", "")
    runpy.run_module("vlrepro.cli.check", run_name="__main__")
    assert output.exists()
    images.rename(tmp_path / "moved")
    runpy.run_module("vlrepro.cli.check", run_name="__main__")
    assert not output.exists()
