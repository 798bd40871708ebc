import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from support import train_settings
from vlrepro.engine.batches import rows_at
from vlrepro.engine.device import choose_device
from vlrepro.engine.history import Stopwatch
from vlrepro.engine.muon import Muon, orthogonalise
from vlrepro.engine.optimizers import Optimizers, learning_rate_at
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.weights import load_weights, read_config, save_network
from vlrepro.errors import UserError
from vlrepro.io.files import atomic_write
from vlrepro.nn.layers import Linear, WideLinear


@given(st.integers(1, 50), st.integers(0, 2**40), st.integers(0, 9))
def test_each_epoch_visits_each_example_once(count, seed, epoch):
    positions = range(epoch * count, (epoch + 1) * count)
    assert sorted(rows_at(positions, seed, count)) == list(range(count))


def test_epochs_are_shuffled_anew():
    assert list(rows_at(range(30), 0, 30)) != list(rows_at(range(30, 60), 0, 30))


@given(st.lists(st.integers(0, 2**63 - 1), min_size=2, max_size=6))
def test_an_examples_draws_do_not_depend_on_its_batch(numbers):
    together, alone = Randomness.of(numbers, "s"), Randomness.of(numbers[-1:], "s")
    assert together.uniform("u")[-1] == alone.uniform("u")[0]
    assert torch.equal(together.normal("n", (3, 7))[-1], alone.normal("n", (3, 7))[0])


def test_draws_have_the_right_distribution_and_are_independent():
    rng = Randomness.of(range(20000), "s")
    first, second = rng.uniform("a"), rng.uniform("b")
    assert (first.sort().values - torch.linspace(0, 1, 20000)).abs().max() < 0.015
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.03
    assert np.bincount(rng.below("c", 4)) == pytest.approx([5000] * 4, rel=0.05)
    noise = rng.normal("d", (2,))
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.02)


def test_learning_rate_rises_holds_and_falls():
    def rates(**changes):
        settings = train_settings(learning_rate=1.0, warmup_steps=2, **changes)
        return [learning_rate_at(step, 10, settings) for step in range(1, 11)]

    assert rates() == pytest.approx([0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25])
    assert rates(decay="cosine")[-3:] == pytest.approx([0.8536, 0.5, 0.1464], abs=1e-4)
    assert rates(decay_share=0)[1:] == [1] * 9


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("sizes", [[(8, 20)], [(300, 150), (150, 400)]])
def test_orthogonalising_keeps_directions_and_evens_out_singular_values(sizes, scale):
    torch.manual_seed(0)
    matrices = [scale * 10**place * torch.randn(size) for place, size in enumerate(sizes)]
    for matrix, result in zip(matrices, orthogonalise(matrices), strict=True):
        left, _, right = torch.linalg.svd(matrix, full_matrices=False)
        core = left.T @ result @ right.T
        assert 0.88 < core.diagonal().min() < core.diagonal().max() < 1.12
        assert (core - core.diagonal().diag()).abs().max() < 1e-3


@pytest.mark.parametrize("scale", [0, 1e-30, 1e-15, 1e-9, 1])
@pytest.mark.parametrize("rank", [1, 5])
def test_orthogonalising_never_overshoots_on_a_tiny_or_low_rank_gradient(scale, rank):
    torch.manual_seed(0)
    (result,) = orthogonalise([scale * torch.randn(64, rank) @ torch.randn(rank, 200)])
    assert torch.linalg.matrix_norm(result, 2) < 1.15


def test_a_wide_layer_is_left_to_adamw():
    torch.manual_seed(0)
    layers = nn.Sequential(Linear(6, 6), WideLinear(6, 6))
    before = [layer.weight.clone() for layer in layers]
    layers(torch.randn(9, 6)).square().sum().backward()
    Optimizers(layers, train_settings(optimizer="muon")).step(0.01)
    plain, wide = ((layer.weight - old).abs() for layer, old in zip(layers, before, strict=True))
    torch.testing.assert_close(wide, torch.full((6, 6), 0.01))  # Adam's first step is a sign
    assert plain.max() < 0.006


def test_muon_agrees_with_pytorchs():
    torch.manual_seed(0)
    ours, theirs = nn.Parameter(torch.zeros(12, 30)), nn.Parameter(torch.zeros(12, 30))
    reference = torch.optim.Muon([theirs], 0.1, 0.1, 0.9, adjust_lr_fn="match_rms_adamw")
    optimizers = [Muon([ours], 0.1, 0.1), reference]
    for _ in range(3):
        ours.grad = torch.randn(12, 30)
        theirs.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours - theirs).norm() < 0.2 * theirs.norm()  # its singular values end within 0.3 of 1


@pytest.mark.parametrize(
    ("inputs", "outputs", "bias"), [(64, 192, True), (192, 64, False), (900, 1000, True)]
)
def test_fast_linear_layer_agrees_with_the_plain_one(inputs, outputs, bias):
    torch.manual_seed(0)
    fast, plain = Linear(inputs, outputs, bias), nn.Linear(inputs, outputs, bias)
    plain.load_state_dict(fast.state_dict())
    x = torch.randn(50, inputs, 16).transpose(1, 2).requires_grad_()
    results = [
        (layer(x), *torch.autograd.grad(layer(x).sin().sum(), [x, *layer.parameters()]))
        for layer in (fast, plain)
    ]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-3)


def test_nested_phases_are_counted_once(monkeypatch):
    monkeypatch.setattr("time.perf_counter", iter([0, 1, 11, 111, 1000, 1005]).__next__)
    stopwatch = Stopwatch()
    with stopwatch.timing("outer"), stopwatch.timing("inner"):
        pass
    with stopwatch.timing("inner"):
        pass
    monkeypatch.undo()
    assert stopwatch.seconds == {"outer": 101, "inner": 15}


@pytest.mark.parametrize("name", ["gpu", "cuda:99"])
def test_an_unusable_device_is_explained(monkeypatch, name):
    monkeypatch.setenv("VLREPRO_DEVICE", name)
    with pytest.raises(UserError, match=f"VLREPRO_DEVICE={name} cannot be used"):
        choose_device()


def test_weights_of_another_shape_are_refused_by_name(tmp_path):
    save_network(tmp_path, nn.Linear(2, 3), {})
    with pytest.raises(UserError, match=r"bias is \[3\] in the file and \[4\] in the network"):
        load_weights(nn.Linear(2, 4), tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(UserError, match="cannot be read"):
        load_weights(nn.Linear(2, 3), tmp_path)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="Upgrade vlrepro"):
        read_config(tmp_path)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(TypeError), atomic_write(path) as file:
        file.writelines([b"new", None])
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]
