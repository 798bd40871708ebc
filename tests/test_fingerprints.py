"""What an edit reruns, by the files that the first stage writes. `pipeline/` has DVC's part."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from source_edits import copy_source, default_params, edit_definition, file_with, written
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
    "text-to-image": ("UNet", "DiffusionSettings", {"train@base", "train@sr"}),
    "captioner": ("Decoder", "DecoderSettings", {"train"}),
    "autoencoder": ("Autoencoder", "NetworkSettings", {"train"}),
    "reasoning": ("Reasoner", "NetworkSettings", {"train@network", "train@text_only"}),
    "sign": ("KeypointAttention", "NetworkSettings", {"train", "train_translator"}),
}
DATA_STAGES = {"link", "download", "benchmarks", "preprocess"}
MAIN = "text-to-image"
every_family = pytest.mark.parametrize("name", FAMILIES)


as_released = cache(lambda name: written(ROOT / "src", name))


def reruns(root, name=MAIN, before=None, params=None):
    before = before or as_released(name)
    return {stage for stage, text in written(root, name, params).items() if text != before[stage]}


def package(root, name=MAIN):
    return root / "vlrepro/families" / name.replace("-", "_")


@pytest.fixture
def src(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return copy_source(tmp_path)


def test_these_are_all_the_families():
    assert FAMILIES.keys() == family_packages().keys()


@every_family
def test_comments_and_code_that_changes_no_result_rerun_nothing(src, name):
    for path in src.rglob("*.py"):
        text = path.read_text().replace('"""', '"""Edited. ', 1)
        path.write_text(f"# A comment\n{text}\n\n# Another\n")
    other = next(family for family in FAMILIES if family != name)
    unused = [*package(src, other).rglob("*.py"), src / "vlrepro/io/progress.py"]
    for folder in ("tracking", "cli", "paper", "project"):
        unused += (src / "vlrepro" / folder).glob("*.py")
    for path in [*unused, src / "custom/unused.py"]:
        append(path, "print('edited')\n")
    source = "".join(path.read_text() for path in src.rglob("*.py"))
    as_files = re.findall(r"(\w+)\.__file__", source)  # which count as a whole
    for path in (path for path in src.rglob("*.py") if path.stem not in as_files):
        append(path, "UNUSED = 1\ndef unused():\n    print(UNUSED)\n")
    assert reruns(src, name) == set()


@every_family
def test_a_module_that_a_network_imports_is_followed(src, name):
    network, _, training = FAMILIES[name]
    path = edit_definition(src, network, name, "slope = lambda: mine.later()")
    append(path, "from . import mine\n")
    append(path.with_name("mine.py"), "def later():\n    from custom.deep import SLOPE\n")
    append(src / "custom/deep.py", "SLOPE = 1\n")
    before = written(src, name)
    edit(src / "custom/deep.py", "1", "2")
    changed = reruns(src, name, before)
    assert changed >= {*training, "evaluate", "generate"}
    assert not changed & DATA_STAGES


@every_family
def test_a_new_loss_param_reruns_no_data_stage(src, name):
    _, settings, training = FAMILIES[name]
    edit_definition(src, settings, name, "smooth: Share")
    edit_definition(src, "TrainSettings", statement="mine: bool")
    changed = reruns(src, name)
    assert changed >= training
    assert not changed & {*DATA_STAGES, "encode"}


@every_family
def test_a_new_evaluation_param_retrains_nothing(src, name):
    settings = "EvaluationSettings" if name == "sign" else "EvaluateSettings"  # sign adds no keys
    edit_definition(src, settings, name, "mine: int")
    assert {"evaluate"} <= reruns(src, name) <= {"comparisons", "evaluate", "generate"}


@pytest.mark.parametrize("name", [*FAMILIES, "sign/isolated", "reasoning/photos"])
def test_another_split_to_score_retrains_nothing(name):
    params = changed_params(find_family(name), None, [("evaluate.split", "valid")])
    assert (
        {"evaluate"}
        <= reruns(ROOT / "src", name, params=params)
        <= {"comparisons", "evaluate", "generate"}
    )


def test_a_new_sampler_retrains_nothing_though_previews_could_use_it(src):
    edit(file_with(src, "Sampler", MAIN), '"heun"]', '"heun", "mine"]')
    assert reruns(src) == set()
    append(edit_definition(src, "dpmpp", MAIN, "mine()"), "def mine(): ...\n")
    assert reruns(src) == {"evaluate", "generate"}


def test_a_method_of_the_params_counts_where_it_is_used(src):
    edit_definition(src, "Params", MAIN)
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
        ('table = Path(__file__).with_name("table.csv")', "{here}/table.csv"),
        ('table = open("src/custom/table.csv")', "custom/table.csv"),
        ('tables = Path(__file__).parent / "tables"', "{here}/tables/a.csv"),
        ('mine = importlib.import_module("cus" + "tom.mine")', "custom/mine.py"),
        ('table = Path(__file__).parents[2] / "table.csv"', "vlrepro/table.csv"),
        ("from custom.reader import read", "custom/tables/named_at_run_time.csv"),
        ("import mine", "mine.py"),
        ("import custom", "custom/__init__.py"),
    ],
)
def test_files_and_modules_that_code_reaches_in_other_ways_count(src, line, file):
    path = src / file.format(here=edit_definition(src, "UNet", MAIN, line).parent)
    append(src / "custom/reader.py", "def read(): ...\n")
    append(path, "x = 1\n")
    before = written(src, MAIN)
    edit(path, "x = 1", "x = 2")
    assert "train@base" in reruns(src, before=before)


def test_a_param_that_edited_code_reads_counts_though_no_stage_lists_it(src):
    @dataclass(frozen=True)
    class Params(find_family(MAIN).params_type):
        smoothness: float = 0

    params = Params(**vars(default_params(MAIN)))
    edit_definition(src, "training", MAIN, "mine = params.sampling.guidance, other.smoothness")
    before = written(src, MAIN, params)
    assert reruns(src, MAIN, before, replace(params, smoothness=1)) == {"train@base", "train@sr"}
    guided = replace(params, sampling=replace(params.sampling, guidance=2))
    assert reruns(src, MAIN, before, guided) == {"train@base", "train@sr", "evaluate", "generate"}


def test_one_networks_params_do_not_retrain_the_other(src):
    params = default_params("reasoning")
    shorter = replace(params, text_only=replace(params.text_only, steps_share=0.5))
    assert reruns(src, "reasoning", params=shorter) == {"train@text_only"}


def test_code_that_cannot_be_watched_or_read_is_refused(src, monkeypatch):
    append(path := file_with(src, "UNet", MAIN), "import helper.deep.down\n")
    append(src.parent / "helper/deep/down.py", "")
    monkeypatch.syspath_prepend(src.parent)
    with pytest.raises(UserError, match=f"{path.name} imports helper, which lies outside src/"):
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
    read = code.read_module
    monkeypatch.setattr(code, "read_module", lambda *given: read(*given)._replace(is_marked=False))
    source = Source()
    for name, files in json.loads(output).items():
        units = source.reach([name]).hashes
        assert set(files) <= set(code.files_of(source.imported_files(units)))


def test_a_kept_reading_of_a_module_is_the_fresh_one_even_if_it_was_cut_short(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    read, code = (
        modules.read_module.__wrapped__,
        b"import os\nclass A:\n    b = os.sep + 'c'\nD = A\n",
    )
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
    edit_definition(src, "kernel_distance")
    assert reruns(src) == {"evaluate"}
    assert reruns(src, MAIN, before, params) == {"train@sr", "evaluate"}


@pytest.mark.parametrize(
    ("name", "of", "latent", "cascade"),
    [
        ("scheduler_for", "/latent", {"evaluate", "generate"}, set()),
        (
            "Vae",
            "/latent",
            {"encode@text_encoder", "encode@vae", "train", "evaluate", "generate"},
            set(),
        ),
        ("UNet", "", set(), {"train@base", "train@sr", "evaluate", "generate"}),
        ("memorisation", "", {"evaluate"}, {"evaluate"}),
    ],
)
def test_a_cascade_and_a_latent_model_depend_only_on_what_they_share(
    src, name, of, latent, cascade
):
    edit_definition(src, name, MAIN + of)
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
