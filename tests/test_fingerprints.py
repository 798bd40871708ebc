"""What an edit reruns, by the files that the first stage writes. `pipeline/` has DVC's part."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import ROOT, append, edit, environment
from vlrepro import UserError
from vlrepro.families.registry import family_packages, find_family
from vlrepro.pipeline import code, modules
from vlrepro.pipeline.code import Source
from vlrepro.pipeline.fingerprints import Fingerprints
from vlrepro.pipeline.resuming import plan_of
from vlrepro.project.presets import changed_params

# Each family's network, a class of its loss's settings, and the stages that train.
FAMILIES = {
    "text-to-image": ("unet.py", "DiffusionSettings", {"train@base", "train@sr"}),
    "captioner": ("network.py", "DecoderSettings", {"train"}),
    "autoencoder": ("network.py", "NetworkSettings", {"train"}),
    "reasoning": ("network.py", "NetworkSettings", {"train@network", "train@text_only"}),
    "sign": ("network.py", "NetworkSettings", {"train", "train_translator"}),
}
DATA_STAGES = {"link", "download", "benchmarks", "preprocess"}
MAIN = "text-to-image"
every_family = pytest.mark.parametrize("name", FAMILIES)


@cache
def default_params(name):
    return changed_params(find_family(name), None, [])


def written(root, name, params=None):
    prints = Fingerprints(find_family(name), params or default_params(name), Source(root))
    return {stage.name: prints.text(stage) for stage in prints.stages}


as_released = cache(lambda name: written(ROOT / "src", name))


def reruns(root, name=MAIN, before=None, params=None):
    before = before or as_released(name)
    return {stage for stage, text in written(root, name, params).items() if text != before[stage]}


def package(root, name=MAIN):
    return root / "vlrepro/families" / name.replace("-", "_")


@pytest.fixture
def src(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "requirements.txt", tmp_path)
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(ROOT / "src", tmp_path / "src", ignore=ignored)


def test_these_are_all_the_families():
    assert FAMILIES.keys() == family_packages().keys()


@every_family
def test_comments_and_code_that_changes_no_result_rerun_nothing(src, name):
    for path in src.rglob("*.py"):
        text = path.read_text().replace('"""', '"""Edited. ', 1)
        path.write_text(f"# A comment\n{text}\n\n# Another\n")
    other = next(family for family in FAMILIES if family != name)
    unused = [*package(src, other).rglob("*.py"), *src.glob("vlrepro/families/*/preview.py")]
    for folder in ("tracking", "cli", "paper", "project"):
        unused += (src / "vlrepro" / folder).glob("*.py")
    for path in [*unused, src / "vlrepro/io/progress.py", src / "custom/unused.py"]:
        append(path, "EDITED = 1\n")
    assert reruns(src, name) == set()


@every_family
def test_a_module_that_a_network_imports_is_followed(src, name):
    network, _, training = FAMILIES[name]
    append(package(src, name) / network, "from . import mine\n")
    append(package(src, name) / "mine.py", "def later():\n    from custom.deep import SLOPE\n")
    append(src / "custom/deep.py", "SLOPE = 1\n")
    before = written(src, name)
    edit(src / "custom/deep.py", "1", "2")
    changed = reruns(src, name, before)
    assert changed >= {*training, "evaluate", "generate"}
    assert not changed & DATA_STAGES


@every_family
def test_a_new_loss_param_reruns_no_data_stage(src, name):
    _, settings, training = FAMILIES[name]
    start = f"class {settings}(Settings):\n"
    edit(package(src, name) / "settings.py", start, f"{start}    smooth: Share\n")
    edit(src / "vlrepro/engine/settings.py", "    compile:", "    mine: bool\n    compile:")
    changed = reruns(src, name)
    assert changed >= training
    assert not changed & {*DATA_STAGES, "encode"}


@every_family
def test_a_new_evaluation_param_retrains_nothing(src, name):
    start = "class EvaluateSettings(EvaluationSettings):\n"
    edit(package(src, name) / "settings.py", start, f"{start}    mine: int\n")
    assert {"evaluate"} <= reruns(src, name) <= {"comparisons", "evaluate", "generate"}


@pytest.mark.parametrize("name", [*FAMILIES, "sign/isolated", "reasoning/photos"])
def test_another_split_to_score_retrains_nothing(name):
    params = changed_params(find_family(name), None, [("evaluate.split", "valid")])
    assert (
        {"evaluate"}
        <= reruns(ROOT / "src", name, params=params)
        <= {"comparisons", "evaluate", "generate"}
    )


def test_a_sampler_retrains_nothing_though_previews_use_it(src):
    append(package(src) / "samplers.py", "EDITED = 1\n")
    assert reruns(src) == {"evaluate", "generate"}


@pytest.mark.parametrize(("final_weights", "resumes"), [("last", True), ("samples", False)])
def test_a_run_resumes_across_a_selection_that_it_does_not_use(src, final_weights, resumes):
    def plan(steps):
        changes = {"train.final_weights": final_weights, "selection.steps": steps}
        family, keys = find_family(MAIN), [(f"unets.base.{k}", v) for k, v in changes.items()]
        prints = Fingerprints(family, params := changed_params(family, None, keys), Source(src))
        stage = replace(next(s for s in prints.stages if s.name == "train@base"), deps=())
        job = SimpleNamespace(settings=params.unets["base"].train, train=range(9))
        return plan_of(stage, job, prints).name

    assert (plan(16) == plan(15)) == resumes


def test_a_pin_reruns_the_stages_that_import_its_package(src):
    edit(src.parent / "requirements.txt", "\nmlflow==", "\nmlflow==0")
    assert reruns(src) == set()
    edit(src.parent / "requirements.txt", "\neinops==", "\neinops==0")
    assert reruns(src) == {"train@base", "train@sr", "evaluate", "generate"}


def test_an_installed_version_that_is_not_the_pinned_one_is_recorded(src):
    assert "installed" not in json.loads(written(src, MAIN)["evaluate"])
    edit(src.parent / "requirements.txt", "\nmatplotlib==", "\nmatplotlib==9")
    installed = json.loads(written(src, MAIN)["evaluate"])["installed"]
    assert installed == {"matplotlib": version("matplotlib")}


@pytest.mark.parametrize(
    ("line", "file"),
    [
        (
            'TABLE = Path(__file__).with_name("table.csv")',
            "vlrepro/families/text_to_image/table.csv",
        ),
        ('TABLE = open("src/custom/table.csv")', "custom/table.csv"),
        (
            'TABLES = Path(__file__).parent / "tables"',
            "vlrepro/families/text_to_image/tables/a.csv",
        ),
        ('MINE = importlib.import_module("cus" + "tom.mine")', "custom/mine.py"),
        ('TABLE = Path(__file__).parents[2] / "table.csv"', "vlrepro/table.csv"),
        ("import custom.reader", "custom/tables/named_at_run_time.csv"),
        ("import mine", "mine.py"),
        ("from custom import *", "custom/__init__.py"),
    ],
)
def test_files_and_modules_that_code_reaches_in_other_ways_count(src, line, file):
    append(package(src) / "unet.py", line + "\n")
    append(src / "custom/reader.py", "")
    append(src / file, "x = 1\n")
    before = written(src, MAIN)
    edit(src / file, "x = 1", "x = 2")
    assert "train@base" in reruns(src, before=before)


def test_a_param_that_edited_code_reads_counts_though_no_stage_lists_it(src):
    @dataclass(frozen=True)
    class Params(find_family(MAIN).params_type):
        smoothness: float = 0

    params = Params(**vars(default_params(MAIN)))
    lines = "def mine(params, other):\n    return params.sampling.guidance, other.smoothness\n"
    append(package(src) / "stages/train.py", lines)
    before = written(src, MAIN, params)
    assert reruns(src, MAIN, before, replace(params, smoothness=1)) == {"train@base", "train@sr"}
    guided = replace(params, sampling=replace(params.sampling, guidance=2))
    assert reruns(src, MAIN, before, guided) == {"train@base", "train@sr", "evaluate", "generate"}


def test_one_networks_params_do_not_retrain_the_other(src):
    params = default_params("reasoning")
    shorter = replace(params, text_only=replace(params.text_only, steps_share=0.5))
    assert reruns(src, "reasoning", params=shorter) == {"train@text_only"}


def test_code_that_cannot_be_watched_or_read_is_refused(src, monkeypatch):
    append(package(src) / "unet.py", "import helper.deep.down\n")
    append(src.parent / "helper/deep/down.py", "")
    monkeypatch.syspath_prepend(src.parent)
    with pytest.raises(UserError, match=r"unet.py imports helper, which lies outside src/"):
        written(src, MAIN)
    append(src / "helper.py", "x = 1\ndef (:\n")
    with pytest.raises(UserError, match=r"helper.py, line 2: invalid syntax"):
        written(src, MAIN)


def hash_of(tmp_path, text):
    (tmp_path / "a.py").write_text(text, encoding="utf-8")
    return Source(tmp_path).hash("a.py")


def test_a_hash_is_the_one_that_python_3_11_to_3_13_give(tmp_path):
    text = """
class A(B, metaclass=C):
    def f(self, x=u"é", *rest, y: int = 0, **more):
        return f"{x!r:>{y}} {x['k']:.2f}" "\\U0001fae8" f"{y=}"
"""
    assert hash_of(tmp_path, text) == "eba1a8ff05af2e04"


EXPRESSIONS = [
    "0",
    "0.0",
    "False",
    "None",
    "''",
    "b''",
    "'0'",
    "[]",
    "()",
    "x",
    "-x",
    "f'{x}'",
    "f''",
]


@given(st.lists(st.sampled_from(EXPRESSIONS), min_size=4, max_size=4))
def test_hashes_are_equal_only_for_equal_code(tmp_path_factory, parts):
    folder = tmp_path_factory.mktemp("code")
    one, other = (
        hash_of(folder, "def f(a={}, *, b={}): pass".format(*p)) for p in (parts, parts[2:])
    )
    assert (one == other) == (parts[:2] == parts[2:])


LIST_IMPORTS = """
import json, os, sys
from importlib import import_module
files = {}
for name in sys.argv[1:]:
    import_module(name.rpartition(".")[0])
    ours = [name for name in sys.modules if name.startswith("vlrepro")]
    files[name] = [os.path.relpath(sys.modules.pop(name).__file__) for name in ours]
print(json.dumps(files))
"""


@pytest.mark.slow
def test_reading_the_source_finds_every_module_that_python_imports(monkeypatch):
    families = map(find_family, FAMILIES)
    names = {name for f in families for stage in f.stages for name in f.code_of(stage)}
    command = [sys.executable, "-c", LIST_IMPORTS, *names]
    output = subprocess.check_output(command, cwd=ROOT, env=environment(is_cold=True))
    read = code.read_units
    opted_in = cache(lambda *a: {n: replace(u, opts_out=False) for n, u in read(*a).items()})
    monkeypatch.setattr(code, "read_units", opted_in)
    source = Source()
    for name, files in json.loads(output).items():
        assert set(files) <= set(code.files_of(source.reach([name]).hashes))


def test_a_kept_reading_of_a_module_is_the_fresh_one_even_if_it_was_cut_short(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    read, code = modules.read_units.__wrapped__, b"import os\nclass A:\n    b = os.sep + 'c'\n"
    fresh = read(code, "mine/settings.py")
    assert read(code, "mine/settings.py") == fresh != read(code, "mine/other.py")
    kept = [*tmp_path.rglob("*.json")]
    for path in kept:
        path.write_bytes(path.read_bytes()[:-1])
    assert (len(kept), read(code, "mine/settings.py")) == (2, fresh)


def test_a_metric_retrains_only_the_u_nets_that_are_chosen_by_it(src):
    chosen = [("unets.sr.train.final_weights", "samples")]
    params = changed_params(find_family(MAIN), None, chosen)
    before = written(src, MAIN, params)
    append(src / "vlrepro/metrics/distribution.py", "EDITED = 1\n")
    assert reruns(src) == {"evaluate"}
    assert reruns(src, MAIN, before, params) == {"train@sr", "evaluate"}


@pytest.mark.parametrize(
    ("file", "latent", "cascade"),
    [
        ("latent/sampling.py", {"evaluate", "generate"}, set()),
        (
            "latent/vae.py",
            {"encode@text_encoder", "encode@vae", "train", "evaluate", "generate"},
            set(),
        ),
        ("unet.py", set(), {"train@base", "train@sr", "evaluate", "generate"}),
        ("measures.py", {"evaluate"}, {"evaluate"}),
    ],
)
def test_a_cascade_and_a_latent_model_depend_only_on_what_they_share(src, file, latent, cascade):
    append(package(src) / file, "EDITED = True\n")
    assert (reruns(src, f"{MAIN}/latent"), reruns(src)) == (latent, cascade)


@pytest.mark.parametrize(
    ("key", "value", "first"),
    [
        ("denoiser.network.layers", 2, "train"),
        ("diffusion.prediction", "v", "train"),
        ("vae.buckets.max_aspect", 1, "encode@vae"),
        ("text_encoder.batch_size", 3, "encode@text_encoder"),
        ("sampling.guidance", 2, "evaluate"),
    ],
)
def test_a_latent_param_reruns_no_earlier_stage(key, value, first):
    """But for `base`, which checks that all fits, and then writes what it wrote."""
    params = changed_params(find_family(name := f"{MAIN}/latent"), None, [(key, value)])
    assert reruns(ROOT / "src", name, params=params) - {"base", "evaluate", "generate"} == {
        first
    } - {"evaluate"}
