"""Finds the `nn.Module`s that a loaded model holds, for `model.networks`."""

from collections.abc import Mapping
from types import ModuleType

from torch import nn

AFFECTS_RESULTS = False


def networks_in(model: object, parts: Mapping[str, object]) -> dict[str, nn.Module]:
    """Search the attributes, mappings and lists of a model's parts, and name each network once.

    A network has its part's name. Where a part holds several, each has a dotted path from there.
    """
    return _search(parts, seen={id(model)})


def _search(holder: object, seen: set[int]) -> dict[str, nn.Module]:
    networks = {}
    for key, part in _members(holder).items():
        if id(part) in seen:
            continue
        seen.add(id(part))
        name = str(key).lstrip("_")
        if isinstance(part, nn.Module):
            seen.update(map(id, part.modules()))  # its layers are no networks of their own
            networks[name] = part
            continue
        inside = _search(part, seen)
        for path, network in inside.items():
            networks[name if len(inside) == 1 else f"{name}.{path}"] = network
    return networks


def _members(holder: object) -> Mapping[object, object]:
    if isinstance(holder, Mapping):
        return holder
    if isinstance(holder, list | tuple):
        return dict(enumerate(holder))
    is_code = isinstance(holder, type | ModuleType)
    return {} if is_code else getattr(holder, "__dict__", {})
