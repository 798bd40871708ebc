from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from sign_files import clip_of, params, prepared, write_pickles, write_rows, write_split
from support import CPU, train_settings
from vlrepro.engine.fit import Job, fit
from vlrepro.engine.randomness import Randomness
from vlrepro.families.registry import find_family
from vlrepro.families.sign.continuous.data import ClipDataset, short_clips
from vlrepro.families.sign.continuous.model import RecogniserConfig
from vlrepro.families.sign.continuous.network import (
    JointWeights,
    KeypointAttention,
    RecogniserOutput,
    TimeConvolution,
    sinusoids,
)
from vlrepro.families.sign.continuous.task import RecognitionTask, distillation_loss, recognise

STREAMS = "keypoints.streams={a: [0-2], b: [1-3]}"


def parts(source, *changes, preset="smoke"):
    settings = params(*changes, preset=preset)
    train = prepared(source, "data.valid_share=0", preset=preset)[0]
    config = RecogniserConfig.fitted(train, settings.keypoints, settings.network)
    torch.manual_seed(0)
    task = RecognitionTask(1.0, config.glosses, train, "plain")
    examples = (ClipDataset(train, config, augment) for augment in (settings.augment, None))
    return config.build(), task, *examples


def batch(examples, rows):
    rng = Randomness.of(rows, "test")
    return examples.batch(np.array(rows), rng), rng


@pytest.fixture
def source(tmp_path):
    write_split(tmp_path / "clips", "train")
    return tmp_path / "clips"


def test_attention_is_the_papers_formula():
    torch.manual_seed(0)
    settings = replace(params().network, attention_heads=3, dropout=0.0)
    layer, lengths = KeypointAttention(5, 6, 4, 2, settings).eval(), [7, 3]
    for weight in (layer.strength, layer.prior):
        weight.data += torch.randn(weight.shape)
    x, expected = torch.randn(5, 10, 6), []
    for clip in x.split(lengths, 1):
        coded = layer.query_key(clip + sinusoids(5, 6, CPU)[:, None])
        q, k = coded.unflatten(2, (2, 3, 2)).unbind(2)
        affinity = torch.einsum("uthi,vthi->huv", q, k) / (2 * clip.shape[1])
        mixing = layer.strength * affinity.tanh() + layer.prior
        expected.append(
            layer.norm(layer.out(torch.einsum("utc,huv->vthc", clip, mixing).flatten(2)))
        )
    torch.testing.assert_close(layer(x, lengths), torch.cat(expected, 1))


@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (3, 1), (7, 2), (3, 3), (5, 4)])
def test_a_time_convolution_treats_each_clip_as_if_alone(kernel, stride):
    layer, lengths, x = (
        TimeConvolution(3, 4, kernel, stride),
        [1, 9, 2, 64, 5],
        torch.randn(2, 81, 3),
    )
    clips = x.mT.split(lengths, 2)
    alone = [F.conv1d(clip, layer.weight, layer.bias, stride, kernel // 2) for clip in clips]
    torch.testing.assert_close(layer(x, lengths), torch.cat(alone, 2).mT)


@pytest.mark.parametrize("joint_weights", ["true", "false"])
def test_a_clip_is_independent_of_its_batch(source, joint_weights):
    np.save(source / "train-5.npy", clip_of("C", frames=3)[:1])
    model, task, _, plain = parts(source, STREAMS, f"network.joint_weights={joint_weights}")
    task.loss(model, *batch(plain, range(8)))  # so that the batch statistics are not trivial
    model.eval().requires_grad_(False)
    together = recognise(model, batch(plain, range(8))[0])
    alone = [recognise(model, batch(plain, [row])[0]) for row in range(8)]
    assert together.lengths == [5, 5, 5, 8, 5, 1, 8, 8]
    for head in ("a", "b", "fuse", "ensemble"):
        expected = torch.cat([each.of(head) for each in alone])
        torch.testing.assert_close(together.of(head), expected, atol=1e-4, rtol=0)
    whole = task.validation_step(model, *batch(plain, range(8)))
    single = [task.validation_step(model, *batch(plain, [row])) for row in range(8)]
    assert any(whole.hypotheses)
    assert whole.hypotheses == [result.hypotheses[0] for result in single]
    assert whole.loss == pytest.approx(sum(result.loss for result in single), rel=1e-4)


def test_each_clip_is_augmented_on_its_own(source):
    _, _, augmented, _ = parts(source)
    rng = Randomness.of(range(2), "test")
    both = augmented.batch(np.array([0, 0]), rng)
    first, second = both["frames"].split(both["lengths"].tolist())
    assert not torch.equal(first[0], second[0])
    assert torch.equal(second, augmented.batch(np.array([0]), Randomness(rng.keys[1:]))["frames"])


def test_distillation_is_zero_for_equal_heads_and_teaches_no_teacher():
    one, other = (torch.randn(4, 3).log_softmax(1).requires_grad_() for _ in range(2))
    assert distillation_loss(RecogniserOutput({"a": one, "b": one}, one, [4])).abs() < 1e-6
    found = RecogniserOutput({"a": one, "b": other}, one, [4])
    distillation_loss(found).backward()
    mean = (one.exp() + other.exp()).detach() / 2
    torch.testing.assert_close(found.of("ensemble").exp(), mean)
    torch.testing.assert_close(one.grad, -mean)  # only its part as a student


def test_eight_frames_with_five_glosses_are_named_and_the_loss_stays_finite(source):
    np.save(source / "short.npy", clip_of("A", frames=8))
    rows = [("short.npy", "A B C A B"), ("train-0.npy", "A B A B A"), ("train-1.npy", "A A B C A")]
    write_rows(source / "train.jsonl", [{"keypoints": k, "gloss": g} for k, g in rows])
    model, task, augmented, plain = parts(source)
    found = [tuple(clip.values()) for clip in short_clips(plain.split, plain.config)]
    assert found == [("train", "short.npy", 8, 17), ("train", "train-1.npy", 20, 21)]
    loss = task.loss(model, *batch(augmented, [0]))
    loss.total.backward()
    assert 0 < loss.parts["ctc_loss"] < 100
    assert all(weight.grad.isfinite().all() for weight in model.parameters())
    assert np.isfinite(
        task.validation_step(model.eval().requires_grad_(False), *batch(plain, [0])).loss
    )


@pytest.mark.parametrize(("spread", "most"), [(0, 0), (0.001, 3), (0.02, 3)])
def test_a_gap_is_no_shock_to_a_layer_that_never_saw_one(spread, most):
    torch.manual_seed(0)
    layer, deviations = JointWeights(2, 3, 3), torch.tensor([1, 1, spread])
    layer.weight.data[:] = torch.eye(3)
    for _ in range(300):
        layer(torch.randn(2, 50, 3) * deviations + torch.tensor([0, 0, 1]))
    found = layer.eval()(torch.tensor([5.0, 0, 0]).expand(2, 1, 3))
    assert found[..., 2].abs().max() == most
    assert found[..., 0].min() > 4


@pytest.mark.slow
def test_a_small_model_overfits_a_few_clips(source, tmp_path):
    model, task, _, plain = parts(source, STREAMS, "network.head_width=32", "network.dropout=0")
    settings = train_settings(steps=150, optimizer="muon", learning_rate=0.02, clip_norm=10.0)
    outcome = fit(Job(model, task, plain, plain, settings, 0), tmp_path / "work", CPU)
    assert outcome.history[-1]["valid_wer"] == 0


@pytest.mark.slow
def test_the_published_preset_has_the_published_size_and_takes_a_step(tmp_path):
    source = write_pickles(tmp_path / "phoenix", glosses=["regen", "morgen", "wind", *range(1087)])
    model, task, augmented, _ = parts(source, preset="phoenix-2014t")
    assert model.sizes.classes == 1094
    assert sum(weight.numel() for weight in model.parameters()) == 44_159_272
    assert sum(weight.numel() for weight in model.streams.parameters()) == 15_544_336
    before = nn.utils.parameters_to_vector(model.parameters()).detach().clone()
    settings = replace(params(preset="phoenix-2014t").train, epochs=None, steps=1, batch_size=2)
    outcome = fit(Job(model, task, augmented, [], settings, 0), tmp_path / "work", CPU)
    moved = (nn.utils.parameters_to_vector(outcome.model.parameters()) - before).abs()
    assert moved.median().item() == pytest.approx(0.001, rel=0.01)  # Adam's first step


@pytest.mark.parametrize("preset", list(find_family("sign").presets))
def test_every_preset_builds_on_its_skeleton(tmp_path, preset):
    write_split(tmp_path / "clips", "train", ["A"], 3 if preset == "boston104" else 133)
    with torch.device("meta"):
        model, *_ = parts(tmp_path / "clips", preset=preset)
    assert params(preset=preset).decode.head in ("ensemble", *model.sizes.heads)
    assert model.settings.frames_per_step <= 4
