"""Params that name a user's function in `src/custom/`, such as a network or a loss term."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, is_dataclass
from functools import cached_property, partial
from typing import Any, Literal

from vlrepro.config.lazy import resolve
from vlrepro.config.schema import Settings, require

NAME_A_FUNCTION = "Name one in src/custom/, as custom.MODULE.NAME."


@dataclass(frozen=True, kw_only=True)
class Extension(Settings):
    """A user's function, by its dotted name, and the keyword arguments to call it with."""

    function: str
    settings: dict[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        # Also keeps a stored model's config from naming a function such as os.system.
        require(
            re.fullmatch(r"custom(\.\w+){2,}", self.function),
            "function",
            f"is {self.function}. {NAME_A_FUNCTION}",
        )

    def __call__(self, subject: object) -> Any:
        """Call the function with `subject` first, and the settings as the types it declares."""
        return self._bound(subject)

    @cached_property
    def _bound(self) -> Callable[[object], Any]:
        """The function with its settings, whose conversion is too slow to repeat at every step."""
        from vlrepro.config.signatures import arguments_for

        function = resolve(self.function)
        return partial(function, **arguments_for(function, self.settings))


@dataclass(frozen=True, kw_only=True)
class CustomNetwork(Extension):
    """A function that builds a network in place of the family's own."""


@dataclass(frozen=True, kw_only=True)
class CustomSampler(Extension):
    """A function that a trained model samples with, in place of a built-in sampler."""

    def __str__(self) -> str:
        return self.function


@dataclass(frozen=True, kw_only=True)
class LossTerm(Extension):
    """A function whose result, times `weight`, is added to the training loss."""

    weight: float = 1.0


@dataclass(frozen=True, kw_only=True)
class CustomOptimizer(Extension):
    """A function that takes the model, and returns its `torch.optim.Optimizer`."""


@dataclass(frozen=True, kw_only=True)
class CustomDecay(Extension):
    """A function that takes a run's progress, and returns the multiple of its learning rate."""


@dataclass(frozen=True, kw_only=True)
class CustomMetric(Extension):
    """A function that `evaluate` scores with, beside the family's own metrics."""

    better: Literal["higher", "lower"] = "higher"


def require_plain_names(named: Mapping[str, Extension] | None, key: str) -> None:
    """Refuse a name in the mapping at `key` that cannot head a column of metrics."""
    for name in named or {}:
        problem = "cannot name a column. Use only letters, digits, _ and -."
        require(re.fullmatch(r"[\w-]+", name), f"{key}.{name}", problem)


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings(Settings):
    """What every family's `evaluate` section has."""

    split: Literal["valid", "test"]
    extra_metrics: dict[str, CustomMetric] | None = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_plain_names(self.extra_metrics, "extra_metrics")


def sections(value: object, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], object]]:
    """Yield every settings object in `value`, with the keys that lead to it."""
    if is_dataclass(value):
        yield keys, value
        value = vars(value)
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from sections(item, (*keys, key))
