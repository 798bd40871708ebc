"""The recogniser: a stack of keypoint attention for each stream, and heads that read them.

Clips lie end to end, as (joints, frames of all clips, channels), beside their `lengths`. Nothing is
padded, so no padding reaches attention, batch statistics or a loss, or costs time.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.engine.extending import customised
from vlrepro.errors import UserError
from vlrepro.families.sign.continuous.settings import NetworkSettings
from vlrepro.families.sign.settings import ENSEMBLE
from vlrepro.families.sign.skeletons import Streams
from vlrepro.nn.layers import Recomputable

Lengths = Sequence[int]
_FRAMES_ROUNDED_TO = 64  # oneDNN builds a kernel for every new shape
_NO_VARIANCE = 1e-10


@dataclass(frozen=True)
class Sizes:
    """What the data decides of the network."""

    channels: int
    classes: int  # with the blank, which is 0
    streams: Streams
    heads: Mapping[str, Sequence[str]]  # the streams that each head reads


class RecogniserOutput(NamedTuple):
    log_probs: dict[str, Tensor]  # by head, (steps of all clips, classes)
    features: Tensor  # of the head that reads most streams, (steps of all clips, head_width)
    lengths: list[int]  # in steps

    def of(self, head: str) -> Tensor:
        """Return a head's log-probabilities. The ensemble's are those of the heads' mean."""
        if head != ENSEMBLE:
            return self.log_probs[head]
        heads = torch.stack(list(self.log_probs.values()))
        return heads.logsumexp(0) - math.log(len(heads))


class Recogniser(nn.Module):
    """Gives each step of a clip a distribution over the glosses and the blank, in every head."""

    def __init__(self, settings: NetworkSettings, sizes: Sizes) -> None:
        super().__init__()
        self.settings, self.sizes = settings, sizes
        # Lists, since a user's name for a stream could be that of a module's attribute.
        self.streams = nn.ModuleList(
            Stream(joints, sizes.channels, settings) for joints in sizes.streams.values()
        )
        self.heads = nn.ModuleList(
            Head(len(streams) * settings.widths[-1], sizes.classes, settings)
            for streams in sizes.heads.values()
        )
        self.widest = max(sizes.heads, key=lambda name: len(sizes.heads[name]))

    def forward(self, frames: Tensor, lengths: Lengths) -> RecogniserOutput:
        """Recognise `frames` of (frames of all clips, joints, channels)."""
        pooled = {
            name: stream(frames, lengths)
            for name, stream in zip(self.sizes.streams, self.streams, strict=True)
        }
        steps = _strided_lengths(lengths, self.settings.frames_per_step)
        log_probs, features = {}, {}
        for (name, streams), head in zip(self.sizes.heads.items(), self.heads, strict=True):
            joined = torch.cat([pooled[stream] for stream in streams], 2)
            log_probs[name], features[name] = head(joined, steps)
        return RecogniserOutput(log_probs, features[self.widest], steps)


def build_recogniser(
    settings: NetworkSettings, streams: Streams, channels: int, classes: int
) -> Recogniser:
    """Build the network with new weights, or what `network.custom` makes of it."""
    sizes = Sizes(channels, classes, streams, heads_of(streams, settings.output_heads))
    return customised(Recogniser(settings, sizes), settings.custom, "settings", "sizes", "widest")


def heads_of(streams: Streams, named: Mapping[str, Sequence[str]] | None) -> dict[str, list[str]]:
    """Return the streams that each head reads, as `network.output_heads` names them or as usual."""
    heads = named or _usual_heads(streams)
    read = {stream for members in heads.values() for stream in members}
    if odd := [*sorted(read - streams.keys()), *sorted(streams.keys() - read)]:
        raise UserError(
            "params.yaml: network.output_heads must read every stream and no other, but "
            f"{odd[0]!r} is {'no stream' if odd[0] in read else 'unread'}. "
            f"The streams: {', '.join(streams)}."
        )
    return {name: list(members) for name, members in sorted(heads.items())}


def _usual_heads(streams: Streams) -> dict[str, list[str]]:
    """Give each stream a head, but the face to both hands' heads, and all streams to `fuse`."""
    heads = {name: [name] for name in streams}
    if {"face", "left", "right"} <= streams.keys():
        del heads["face"]
        heads["left"].append("face")
        heads["right"].append("face")
    if len(streams) > 1:
        heads["fuse"] = list(streams)
    return heads


class Stream(nn.Module):
    """Encodes one part of the body, and pools its joints to (1, steps of all clips, width)."""

    joints: Tensor

    def __init__(self, joints: Sequence[int], channels: int, settings: NetworkSettings) -> None:
        super().__init__()
        count, width = len(joints), settings.input_width
        # Indexing by a list would make the host wait for a GPU.
        self.register_buffer("joints", torch.tensor(joints), persistent=False)
        self.first = (
            JointWeights(count, channels, width)
            if settings.joint_weights
            else _pointwise(channels, width)
        )
        self.blocks = nn.ModuleList(Block(count, n, settings) for n in range(len(settings.widths)))

    def forward(self, frames: Tensor, lengths: Lengths) -> Tensor:
        x = F.leaky_relu(self.first(frames.transpose(0, 1)[self.joints]), 0.1)
        for block in self.blocks:
            x = block(x, lengths)
            lengths = _strided_lengths(lengths, block.stride)  # type: ignore[arg-type]
        return x.mean(0, keepdim=True)


class JointWeights(nn.Module):
    """A first layer for each joint, on inputs standardised for that joint.

    Shared weights see a handshape only as small differences between large positions.
    """

    def __init__(self, joints: int, in_width: int, out_width: int) -> None:
        super().__init__()
        self.standard = Norm(joints * in_width, eps=1e-4, affine=False)
        self.weight = nn.Parameter(torch.randn(joints, in_width, out_width) / math.sqrt(in_width))
        self.bias = nn.Parameter(torch.zeros(joints, 1, out_width))

    def forward(self, x: Tensor) -> Tensor:
        standard = self.standard(x.transpose(0, 1).flatten(1))
        if not self.training:  # an input that never varied has weights that never learnt
            standard = standard * (self.standard.get_buffer("running_var") > _NO_VARIANCE)
        points, confidence, rest = standard.unflatten(1, (len(x), -1)).tensor_split((2, 3), 2)
        # Among steady confidences, a gap's 0 lies up to a hundred deviations out.
        bounded = torch.cat([points, confidence.clamp(-3, 3), rest], 2)
        return torch.baddbmm(self.bias, bounded.transpose(0, 1), self.weight)


class Block(Recomputable):
    """Attention over the joints, a pointwise layer and a convolution in time, each with a skip."""

    def __init__(self, joints: int, number: int, settings: NetworkSettings) -> None:
        super().__init__()
        in_width, width = (settings.input_width, *settings.widths)[number : number + 2]
        query_width = settings.query_widths[number]
        self.stride = settings.strides[number]
        self.attention = KeypointAttention(joints, in_width, width, query_width, settings)
        self.feed = _pointwise(width, width)
        self.time = TimeConvolution(width, width, settings.kernels[number], self.stride)
        self.time_norm = Norm(width)
        keeps_shape = in_width == width and self.stride == 1
        self.skips = nn.ModuleList(
            nn.Identity() if keeps_shape else _pointwise(skipped_width, width)
            for skipped_width in (in_width, in_width, width)
        )

    def forward(self, x: Tensor, lengths: Lengths) -> Tensor:
        y = _activate(self.skips[0](x) + self.attention(x, lengths))
        y = _activate(self.skips[1](x) + self.feed(y))
        skipped = self.skips[2](_strided_frames(y, lengths, self.stride))
        return _activate(skipped + self.time_norm(self.time(y, lengths)))


class KeypointAttention(nn.Module):
    """Mixes the joints, with one attention matrix for each of H heads and each entire clip."""

    def __init__(
        self,
        joints: int,
        in_width: int,
        out_width: int,
        query_width: int,
        settings: NetworkSettings,
    ) -> None:
        super().__init__()
        self.heads = heads = settings.attention_heads
        self.query_key = nn.Linear(in_width, 2 * heads * query_width)
        self.strength = nn.Parameter(torch.ones(heads, 1, 1))
        self.prior = nn.Parameter(torch.full((heads, joints, joints), 1 / joints))
        self.dropout = nn.Dropout(settings.dropout)
        self.out = nn.Linear(heads * in_width, out_width)
        self.norm = Norm(out_width)

    def forward(self, x: Tensor, lengths: Lengths) -> Tensor:
        joints, _, width = x.shape
        # The projection is linear, so the joints' positions go through it once, not in every frame.
        positions = self.query_key(sinusoids(joints, width, x.device))
        positions = positions.view(joints, 2 * self.heads, 1, -1)
        weights = self.query_key.weight.view(2 * self.heads, -1, width).mT
        queries_keys = _project_by_head(x, weights) + positions.transpose(0, 1)
        affinities = []
        for clip in queries_keys.split(lengths, 2):
            queries, keys = clip.flatten(2).chunk(2)  # (H, joints, frames × query_width)
            affinities.append(queries @ keys.mT / queries.shape[2])
        mixing = self.dropout(self.strength * torch.stack(affinities).tanh() + self.prior)
        # Mixing joints and mixing channels commute, and in this order the heads need no copy.
        values = _project_by_head(x, self.out.weight.view(-1, self.heads, width).permute(1, 2, 0))
        mixed = [
            (matrix.flatten(0, 1).T @ clip.flatten(1)).view(joints, clip.shape[1], -1)
            for matrix, clip in zip(mixing, values.flatten(0, 1).split(lengths, 1), strict=True)
        ]
        return self.norm(torch.cat(mixed, 1) + self.out.bias)


class Head(nn.Module):
    """Classifies each step of some streams' joined output."""

    def __init__(self, in_width: int, classes: int, settings: NetworkSettings) -> None:
        super().__init__()
        width, hidden = settings.head_width, settings.head_hidden
        self.first = _pointwise(in_width, width)
        self.inner_norm = nn.LayerNorm(width, eps=1e-6)
        self.last_norm = nn.LayerNorm(width, eps=1e-6)
        # An MLP whose two layers are convolutions in time.
        self.wide = TimeConvolution(width, hidden, 3)
        self.narrow = TimeConvolution(hidden, width, 3)
        self.dropout = nn.Dropout(settings.dropout)
        self.classifier = nn.Linear(width, classes)

    def forward(self, x: Tensor, lengths: Lengths) -> tuple[Tensor, Tensor]:
        """Return log-probabilities and the features before them, with a row for each step."""
        x = self.first(x).relu()
        positions = sinusoids(max(lengths), x.shape[2], x.device)
        x = self.dropout(x + torch.cat([positions[:length] for length in lengths]))
        hidden = self.dropout(self.wide(self.inner_norm(x), lengths).relu())
        features = self.last_norm(x + self.dropout(self.narrow(hidden, lengths)))[0]
        return self.classifier(features).float().log_softmax(1), features


class TimeConvolution(nn.Conv1d):
    """Convolves each clip as if it were alone, with zeros beyond its ends."""

    def forward(self, x: Tensor, lengths: Lengths) -> Tensor:  # type: ignore[override]
        (kernel,), (stride,) = self.kernel_size, self.stride
        # A clip's slot is its output steps, and those of the zeros that part it from the next.
        slots = _strided_lengths([length + kernel // 2 for length in lengths], stride)
        slots[-1] += -sum(slots) % (_FRAMES_ROUNDED_TO // min(stride, _FRAMES_ROUNDED_TO))
        pieces = []
        for clip, slot in zip(x.split(lengths, 1), slots, strict=True):
            pieces += [clip, x.new_zeros(len(x), slot * stride - clip.shape[1], x.shape[2])]
        # As an image of one row with its channels last, which needs no copy.
        row = torch.cat(pieces, 1)[:, None].permute(0, 3, 1, 2)
        y = F.conv2d(row, self.weight[:, :, None], self.bias, (1, stride), (0, kernel // 2))
        sizes = []
        for steps, slot in zip(_strided_lengths(lengths, stride), slots, strict=True):
            sizes += [steps, slot - steps]
        return torch.cat(y[:, :, 0].transpose(1, 2).split(sizes, 1)[::2], 1)


class Norm(nn.BatchNorm1d):
    """Batch normalisation with the channels last."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(0, -2)).view(input.shape)


def sinusoids(count: int, width: int, device: torch.device) -> Tensor:
    """Return position encodings of (count, width), with sine and cosine interleaved."""
    rates = 10000 ** (-torch.arange(0, width, 2, device=device) / width)
    angles = torch.arange(count, device=device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)[:, :width]


def _activate(x: Tensor) -> Tensor:
    return F.leaky_relu(x, 0.1, inplace=True)


def _pointwise(in_width: int, out_width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(in_width, out_width), Norm(out_width))


def _project_by_head(x: Tensor, weights: Tensor) -> Tensor:
    """Project (joints, frames, in) by `weights` of (H, in, out), to (H, joints, frames, out)."""
    rows = x.flatten(0, 1).expand(len(weights), -1, -1)
    return torch.bmm(rows, weights).unflatten(1, x.shape[:2])


def _strided_lengths(lengths: Lengths, stride: int) -> list[int]:
    return [math.ceil(length / stride) for length in lengths]


def _strided_frames(x: Tensor, lengths: Lengths, stride: int) -> Tensor:
    """Take every `stride`th frame, counted from each clip's first."""
    return x if stride == 1 else torch.cat([clip[:, ::stride] for clip in x.split(lengths, 1)], 1)
