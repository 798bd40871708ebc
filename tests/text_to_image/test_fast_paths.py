"""What makes training fast must not change what it learns. All of this runs without a GPU."""

import shutil
import threading
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch._inductor.config
from torch.utils._python_dispatch import TorchDispatchMode

from support import CPU, Pictures, new_unet, shape, train_settings, unet_config
from trainee import Points, Regression
from vlrepro.engine import batches, precision
from vlrepro.engine.fit import Job, Observer, fit
from vlrepro.errors import UserError
from vlrepro.families.text_to_image.cascade.task import DenoisingTask

PICTURES = Pictures(np.random.default_rng(0).integers(0, 256, (10, 16, 16, 3)))
SKETCHING = replace(unet_config(), network=shape(sketch_width=32))


def job(unet=SKETCHING, examples=PICTURES, **changes):
    settings = train_settings(**{"optimizer": "muon", "accumulation": 2, **changes})
    return Job(new_unet(unet), DenoisingTask(unet), examples, PICTURES, settings, 0)


def assert_same(first, second):
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)


class Crash(Observer):
    def stepped(self, step, model):
        if step == 5:
            raise ZeroDivisionError


@pytest.mark.parametrize(("asked", "offered"), [(True, True), (True, False), (False, True)])
def test_bfloat16_is_used_only_if_asked_for_and_offered(tmp_path, monkeypatch, asked, offered):
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: offered)
    work, kinds = job(mixed_precision=asked, steps=1), []
    work.model.head.register_forward_hook(lambda _, __, output: kinds.append(output.dtype))
    model = fit(work, tmp_path, CPU).model
    assert kinds[0] == (torch.bfloat16 if asked and offered else torch.float32)
    assert kinds[-1] == torch.float32  # validation
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}


def test_a_run_that_loads_ahead_and_is_resumed_matches_a_plain_one(tmp_path, monkeypatch):
    class Watched:
        def __len__(self):
            return len(PICTURES)

        def batch(self, rows, rng):
            loaders.add(threading.current_thread())
            return PICTURES.batch(rows, rng)

    loaders, settings = set(), {"checkpoint_every_steps": 2, "mixed_precision": True}
    plain = fit(job(**settings), tmp_path / "plain", CPU)
    monkeypatch.setattr(batches, "loads_ahead", lambda _: True)
    with pytest.raises(ZeroDivisionError):
        fit(job(examples=Watched(), **settings), tmp_path / "ahead", CPU, Crash())
    assert_same(fit(job(examples=Watched(), **settings), tmp_path / "ahead", CPU), plain)
    assert {loader.is_alive() for loader in loaders} == {False}


def test_an_error_in_the_loading_thread_reaches_the_user(tmp_path, monkeypatch):
    class Damaged(Pictures):
        def batch(self, rows, rng):
            raise UserError("A shard is damaged.")

    monkeypatch.setattr(batches, "loads_ahead", lambda _: True)
    with pytest.raises(UserError, match="shard"):
        fit(job(examples=Damaged(PICTURES.pixels)), tmp_path, CPU)


@pytest.mark.parametrize(
    "unet", [SKETCHING, unet_config(super_resolution=True)], ids=["base", "super-resolution"]
)
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_no_step_reads_a_value_back(tmp_path, monkeypatch, unet, optimizer):
    """On a GPU, each of these operations would make the host wait."""
    seen = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            name = function.overloadpacket.__name__
            if name != "index" or any(i is not None and i.dtype == torch.bool for i in args[1]):
                seen.add(name)
            return function(*args, **kwargs or {})

    class Switch(Observer):
        def stepped(self, step, model):
            recording.enter_context(Recorder()) if step == 1 else recording.close()

    monkeypatch.setattr(
        "vlrepro.families.text_to_image.cascade.network.skips_padding", lambda _: False
    )
    with ExitStack() as recording:
        fit(job(unet, optimizer=optimizer, steps=3), tmp_path, CPU, Switch())
    assert "convolution_backward" in seen
    assert not seen & {"_local_scalar_dense", "nonzero", "masked_select", "equal", "index"}


class Lengthening(Pictures):
    """Each batch's captions are longer than the last one's."""

    length = 2

    def batch(self, rows, rng):
        self.length += 1
        batch, places = super().batch(rows, rng), torch.arange(self.length) % 3
        return batch | {name: batch[name][:, places] for name in ("text", "mask")}


@pytest.fixture
def quick_compiler():
    """Have Inductor write scalar code, since g++ takes minutes over the vectorised kind."""
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False, "compile_threads": 1}):
        yield


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compiler")
@pytest.mark.skipif(not shutil.which("g++"), reason="compiling needs g++")
def test_a_compiled_network_learns_the_same_and_keeps_its_names(tmp_path):
    network = shape(
        widths=(8,),
        residual_blocks=(0,),
        attention_blocks=(1,),
        attention=("both",),
        sketch_width=8,
    )
    unet, settings = replace(unet_config(), network=network), {"optimizer": "adamw", "steps": 3}
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    compiled = fit(
        job(unet, Lengthening(PICTURES.pixels), compile=True, **settings),
        tmp_path / "compiled",
        CPU,
    )
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == graphs + 2  # then any length
    plain = fit(job(unet, Lengthening(PICTURES.pixels), **settings), tmp_path / "plain", CPU)
    assert compiled.model.state_dict().keys() == plain.model.state_dict().keys()
    assert compiled.history[-1] == pytest.approx(plain.history[-1], rel=1e-3)


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compiler")
def test_a_missing_compiler_is_explained(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(4, 1), torch.nn.Tanh())
    settings = train_settings(compile=True)
    absent = torch._inductor.config.patch({"cpp.cxx": (str(tmp_path / "no-compiler"),)})
    with absent, pytest.raises(UserError, match=r"train\.compile is true.*set it to false"):
        fit(Job(model, Regression(), Points(8), Points(8), settings, 0), tmp_path, CPU)
