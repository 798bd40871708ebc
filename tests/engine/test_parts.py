import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from support import CPU, train_settings
from vlrepro.engine.batches import rows_at
from vlrepro.engine.device import autocast, choose_device
from vlrepro.engine.linear import Linear
from vlrepro.engine.muon import Muon, orthogonalise
from vlrepro.engine.optimizers import learning_rate_at
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.weights import load_weights, read_config, save_network
from vlrepro.errors import UserError
from vlrepro.files import atomic_write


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


@pytest.mark.parametrize("size", [(8, 20), (300, 150), (150, 400)])
def test_orthogonalising_keeps_directions_and_evens_out_singular_values(size):
    matrix = torch.randn(size, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalise(matrix) @ right.T
    assert 0.6 < core.diagonal().min() < core.diagonal().max() < 1.25
    assert (core - core.diagonal().diag()).abs().max() < 1e-3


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
    assert (ours - theirs).norm() < 0.03 * theirs.norm()  # theirs iterates in bfloat16


@pytest.mark.parametrize(("inputs", "outputs", "bias"), [(64, 192, True), (192, 64, False)])
def test_fast_linear_layer_agrees_with_the_plain_one(inputs, outputs, bias):
    torch.manual_seed(0)
    fast, plain = Linear(inputs, outputs, bias), nn.Linear(inputs, outputs, bias)
    plain.load_state_dict(fast.state_dict())
    x = torch.randn(40, inputs, 16).transpose(1, 2).requires_grad_()
    results = [
        (layer(x), *torch.autograd.grad(layer(x).sin().sum(), [x, *layer.parameters()]))
        for layer in (fast, plain)
    ]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-3)


def test_the_cpu_never_uses_mixed_precision():
    with autocast(CPU, enabled=True):
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32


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
