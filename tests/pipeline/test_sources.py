"""Users' sources through real DVC."""

import json
import os
import shutil
import signal
import subprocess
import time

from servers import Web, serving
from sources import grey_png, write
from support import (
    commit,
    environment,
    ever_in_git,
    run,
    run_stage,
    run_stages,
    shared,
    stage_command,
    stages_run,
    with_empty_store,
)


def new_project(folder, source, *changes):
    flags = [flag for change in ("evaluate.split=test", *changes) for flag in ("--set", change)]
    run(folder.parent, "vlrepro", "init", folder, "--preset", "smoke", "--data", source, *flags)
    return with_empty_store(folder)


def manifest(project, folder="raw"):
    return json.loads((project / "data" / folder / "manifest.json").read_bytes())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_dvc_sees_a_table_and_its_images_change_and_never_touches_them(tmp_path):
    files = {"tables/t.csv": "image,caption\n../photos/a.png,one\n", "photos/a.png": 1}
    mine = write(tmp_path / "mine", files | {"other/b.png": 2, "other/b.txt": "two\nthree"})
    project = new_project(tmp_path / "project", mine / "tables/t.csv")

    def status():
        return json.loads(run(project, "dvc", "status", "--json", "download").stdout)

    assert stages_run(run(project, "dvc", "repro", "download")) == ["link", "download"]
    assert status() == {}
    (mine / "photos/a.png").write_bytes(grey_png(9))
    (mine / "tables/t.csv").write_text("image,caption\n../photos/a.png,uno\n")
    changed = {"data/links/source": "modified", "data/links/images": "modified"}
    assert status() == {"download": [{"changed deps": changed}]}

    before = contents(mine)
    commit(project)
    run(project, "dvc", "exp", "run", "download", "-S", f"data.source={mine / 'other'}")
    assert manifest(project)["captions"] == 2
    assert "data/links/source/" not in ever_in_git(project)
    subprocess.run(["git", "checkout", "--quiet", "."], cwd=project, check=True)
    run(project, "dvc", "checkout", "--force", "download")
    assert manifest(project)["captions"] == 1
    assert contents(mine) == before


def test_a_killed_download_resumes_to_the_same_bytes(tmp_path):
    with serving(Web) as web:
        paths = [*(f"/ok/{grey}" for grey in range(20)), "/gone/0", "/stall/30", "/ok/31"]
        write(tmp_path, {"urls.tsv": "".join(f"a {p}\t{web.address}{p}\n" for p in paths)})
        changes = ["download.allow_private_hosts=true", "download.connections=1"]
        killed = new_project(tmp_path / "killed", "urls.tsv", *changes)
        clean = shutil.copytree(killed, tmp_path / "clean")
        command = ["python", "-m", *stage_command(killed, "download")]
        with subprocess.Popen(command, cwd=killed, env=environment()) as process:
            while "/stall/30" not in web.hits:
                assert process.poll() is None
                time.sleep(0.01)
            os.kill(process.pid, signal.SIGKILL)
        web.released.set()
        assert "Resuming" in run_stage(killed, "download").stderr
        assert [path for path, hits in web.hits.items() if len(hits) > 1] == ["/stall/30"]
        run_stage(clean, "download")
    assert manifest(killed) == manifest(clean)
    assert (manifest(clean)["images"], manifest(clean)["rejected"]) == (22, {"HTTP 404": 1})


def test_flickr_photos_go_through_in_compressed_shards_and_without_stored_encodings(
    tmp_path, tiny_t5
):
    changes = [f"text_encoder.model={tiny_t5}", "text_encoder.max_pieces=256"]
    changes += ["evaluate.dinov2=null", "data.storage=jpeg", "text_encoder.precompute=false"]
    changes += ["unets.base.train.steps=4", "unets.sr.train.steps=4"]
    project = new_project(tmp_path / "project", shared("flickr8k-sample"), *changes)
    run_stages(project)
    assert manifest(project, "prepared")["images"] == {"train": 28, "valid": 6, "test": 6}
    assert list(manifest(project, "encoded")["files"]) == ["statistics.npy"]
    assert json.loads((project / "reports/metrics.json").read_bytes())["data"]["images"] == 6
