"""Calls a user's network builder and loss terms, and checks what they return."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeVar, cast

from torch import Tensor, nn

from vlrepro.config.extensions import CustomNetwork, LossTerm
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Batch, Loss
from vlrepro.errors import UserError

Network = TypeVar("Network", bound=nn.Module)
EXTRA = "extra_"  # before the name of a user's loss term, among the parts of a loss


def customised(built_in: Network, custom: CustomNetwork | None, *members: str) -> Network:
    """Return the user's network if there is one, and otherwise the built-in one.

    `members` are the attributes that the family reads of its network, beside calling it.
    """
    if custom is None:
        return built_in
    network = custom(built_in)
    if not isinstance(network, nn.Module):
        raise UserError(
            f"{custom.function} returned {type(network).__name__}. Return the network: "
            "the one that it was given, or another nn.Module."
        )
    if missing := [name for name in members if not hasattr(network, name)]:
        raise UserError(
            f"{custom.function} returned a network without {', '.join(missing)}. Give it those, "
            f"as {type(built_in).__name__} has them, or replace only a part of that."
        )
    return cast(Network, network)


@dataclass(frozen=True)
class Step:
    """What a user's loss term gets: one microbatch, after the forward pass."""

    model: nn.Module
    batch: Batch
    outputs: Mapping[str, Tensor]
    rng: Randomness


def with_terms(loss: Loss, terms: Mapping[str, LossTerm], step: Step) -> Loss:
    """Add each term's weighted mean to the mean loss, and log the term without its weight."""
    for name, term in terms.items():
        value = term(step)
        if not isinstance(value, Tensor):
            raise UserError(f"{term.function} returned {type(value).__name__}. Return a tensor.")
        if term.weight and not value.requires_grad:
            raise UserError(
                f"{term.function} returned a tensor without a gradient, which would train nothing. "
                "Compute it from step.outputs or step.model, or give it the weight 0 to log it."
            )
        summed = value.float().mean() * loss.count
        total = loss.total + term.weight * summed if term.weight else loss.total
        loss = replace(loss, total=total, parts={**loss.parts, EXTRA + name: summed})
    return loss
