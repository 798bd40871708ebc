"""The recogniser: a stack of keypoint attention for each stream, and heads that read them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.families.sign.packed import Lengths, Norm, TimeConvolution, every, sinusoids, strided
from vlrepro.families.sign.settings import ENSEMBLE, NetworkSettings
from vlrepro.nn.layers import Recomputable

_NO_VARIANCE = 1e-10


@dataclass(frozen=True)
class Sizes:
    """What the data decides."""

    channels: int
    classes: int  # with the blank, which is 0
    streams: Mapping[str, Sequence[int]]
    heads: Mapping[str, Sequence[str]]


class Recognised(NamedTuple):
    log_shares: dict[str, Tensor]  # by head, (steps of all clips, classes)
    features: Tensor  # of the head that reads most streams, (steps of all clips, head_width)
    lengths: list[int]

    def of(self, head: str) -> Tensor:
        if head != ENSEMBLE:
            return self.log_shares[head]
        return torch.stack([*self.log_shares.values()]).logsumexp(0) - math.log(
            len(self.log_shares)
        )


def _act(x: Tensor) -> Tensor:
    return F.leaky_relu(x, 0.1, inplace=True)


def _pointwise(before: int, after: int) -> nn.Module:
    return nn.Sequential(nn.Linear(before, after), Norm(after))


def _by_head(x: Tensor, weights: Tensor) -> Tensor:
    """(H, joints, frames, out) from (joints, frames, in) and (H, in, out)."""
    rows = x.flatten(0, 1).expand(len(weights), -1, -1)
    return torch.bmm(rows, weights).unflatten(1, x.shape[:2])


class KeypointAttention(nn.Module):
    """Mixes the joints, with one matrix for each head and whole clip."""

    def __init__(
        self, joints: int, before: int, after: int, query: int, settings: NetworkSettings
    ) -> None:
        super().__init__()
        self.heads = heads = settings.attention_heads
        self.query_key = nn.Linear(before, 2 * heads * query)
        self.strength = nn.Parameter(torch.ones(heads, 1, 1))
        self.prior = nn.Parameter(torch.full((heads, joints, joints), 1 / joints))
        self.dropout = nn.Dropout(settings.dropout)
        self.out, self.norm = nn.Linear(heads * before, after), Norm(after)

    def forward(self, x: Tensor, lengths: Lengths) -> Tensor:
        joints, _, width = x.shape
        # The map is linear, so the joints' code goes through it once, not with every frame.
        code = self.query_key(sinusoids(joints, width, x.device)).view(
            joints, 2 * self.heads, 1, -1
        )
        weights = self.query_key.weight.view(2 * self.heads, -1, width).mT
        queries_keys = _by_head(x, weights) + code.transpose(0, 1)
        affinities = []
        for clip in queries_keys.split(lengths, 2):
            queries, keys = clip.flatten(2).chunk(2)  # (H, joints, frames × query)
            affinities.append(queries @ keys.mT / queries.shape[2])
        mixing = self.dropout(self.strength * torch.stack(affinities).tanh() + self.prior)
        # Mixing joints and mixing channels commute, and in this order the heads need no copy.
        values = _by_head(x, self.out.weight.view(-1, self.heads, width).permute(1, 2, 0))
        mixed = [
            (weights.flatten(0, 1).T @ clip.flatten(1)).view(joints, clip.shape[1], -1)
            for weights, clip in zip(mixing, values.flatten(0, 1).split(lengths, 1), strict=True)
        ]
        return self.norm(torch.cat(mixed, 1) + self.out.bias)


class Block(Recomputable):
    def __init__(self, joints: int, number: int, settings: NetworkSettings) -> None:
        super().__init__()
        before, after = (settings.input_width, *settings.widths)[number : number + 2]
        self.stride, query = settings.strides[number], settings.query_widths[number]
        self.attention = KeypointAttention(joints, before, after, query, settings)
        self.feed = _pointwise(after, after)
        self.time = TimeConvolution(after, after, settings.kernels[number], self.stride)
        self.time_norm = Norm(after)
        is_same = before == after and self.stride == 1
        self.skips = nn.ModuleList(
            nn.Identity() if is_same else _pointwise(width, after)
            for width in (before, before, after)
        )

    def forward(self, x: Tensor, lengths: Lengths) -> Tensor:
        y = _act(self.skips[0](x) + self.attention(x, lengths))
        y = _act(self.skips[1](x) + self.feed(y))
        skipped = self.skips[2](every(y, lengths, self.stride))
        return _act(skipped + self.time_norm(self.time(y, lengths)))


class JointWeights(nn.Module):
    """A first layer for each joint, on inputs standardised for that joint.

    Shared weights see a handshape only as small differences between large positions.
    """

    def __init__(self, joints: int, before: int, after: int) -> None:
        super().__init__()
        self.standard = Norm(joints * before, eps=1e-4, affine=False)
        self.weight = nn.Parameter(torch.randn(joints, before, after) / math.sqrt(before))
        self.bias = nn.Parameter(torch.zeros(joints, 1, after))

    def forward(self, x: Tensor) -> Tensor:
        standard = self.standard(x.transpose(0, 1).flatten(1))
        if not self.training:  # an input that never varied has weights that never learnt
            standard = standard * (self.standard.get_buffer("running_var") > _NO_VARIANCE)
        points, confidence, rest = standard.unflatten(1, (len(x), -1)).tensor_split((2, 3), 2)
        # Among steady confidences, a gap's 0 lies up to a hundred deviations out.
        bounded = torch.cat([points, confidence.clamp(-3, 3), rest], 2)
        return torch.baddbmm(self.bias, bounded.transpose(0, 1), self.weight)


class Stream(nn.Module):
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
            x, lengths = block(x, lengths), strided(lengths, block.stride)  # type: ignore[arg-type]
        return x.mean(0, keepdim=True)


class Head(nn.Module):
    def __init__(self, before: int, classes: int, settings: NetworkSettings) -> None:
        super().__init__()
        width, hidden = settings.head_width, settings.head_hidden
        self.first = _pointwise(before, width)
        self.inner_norm, self.last_norm = (nn.LayerNorm(width, eps=1e-6) for _ in range(2))
        self.wide, self.narrow = (
            TimeConvolution(width, hidden, 3),
            TimeConvolution(hidden, width, 3),
        )
        self.dropout = nn.Dropout(settings.dropout)
        self.classifier = nn.Linear(width, classes)

    def forward(self, x: Tensor, lengths: Lengths) -> tuple[Tensor, Tensor]:
        x = self.first(x).relu()
        code = sinusoids(max(lengths), x.shape[2], x.device)
        x = self.dropout(x + torch.cat([code[:length] for length in lengths]))
        hidden = self.dropout(self.wide(self.inner_norm(x), lengths).relu())
        features = self.last_norm(x + self.dropout(self.narrow(hidden, lengths)))[0]
        return self.classifier(features).float().log_softmax(1), features


class Recogniser(nn.Module):
    def __init__(self, settings: NetworkSettings, sizes: Sizes) -> None:
        super().__init__()
        self.settings, self.sizes = settings, sizes
        # Lists, since a user's name for a stream could be that of a module's attribute.
        self.streams = nn.ModuleList(
            Stream(joints, sizes.channels, settings) for joints in sizes.streams.values()
        )
        self.heads = nn.ModuleList(
            Head(len(read) * settings.widths[-1], sizes.classes, settings)
            for read in sizes.heads.values()
        )
        self.widest = max(sizes.heads, key=lambda name: len(sizes.heads[name]))

    def forward(self, frames: Tensor, lengths: Lengths) -> Recognised:
        """`frames` is (frames of all clips, joints, channels)."""
        streams = zip(self.sizes.streams, self.streams, strict=True)
        pooled = {name: stream(frames, lengths) for name, stream in streams}
        steps, log_shares, features = strided(lengths, self.settings.frames_per_step), {}, {}
        for (name, read), head in zip(self.sizes.heads.items(), self.heads, strict=True):
            log_shares[name], features[name] = head(torch.cat([pooled[n] for n in read], 2), steps)
        return Recognised(log_shares, features[self.widest], steps)
