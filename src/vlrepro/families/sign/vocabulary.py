"""The glosses, in the order of a network's classes."""

from collections.abc import Iterable, Sequence

from vlrepro.io.files import hash_value


class Glosses:
    def __init__(self, names: Sequence[str]) -> None:
        """`names` leaves out the blank, so that no gloss of a user's can be mistaken for it."""
        self.names = list(names)
        self.classes, self.digest = len(names) + 1, hash_value(self.names)
        self._numbers = {name: number for number, name in enumerate(names, start=1)}

    def labels(self, gloss: str) -> list[int]:
        """Glosses that training never saw are left out: no class could match them."""
        return [self._numbers[name] for name in gloss.split() if name in self._numbers]

    def written(self, labels: Iterable[int]) -> str:
        return " ".join(self.names[label - 1] for label in labels)
