"""Holds out clips or signers, for a source that lacks a validation or a test split."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, islice

from vlrepro.engine.randomness import derive_seed
from vlrepro.errors import UserError, say, some_of
from vlrepro.families.sign.settings import DataSettings
from vlrepro.families.sign.sources import Entry, Source


def _is_by_signer(train: Sequence[Entry], data: DataSettings) -> bool:
    signers = {entry.row.signer for entry in train}
    if data.split_by != "signer":
        return data.split_by == "auto" and None not in signers and len(signers) > 2
    if nameless := next((entry for entry in train if not entry.row.signer), None):
        raise UserError(
            f'{nameless.place} names no signer, but data.split_by is signer. Give it a "signer", '
            "lay clips out as SIGN/SIGNER/CLIP, or write clip."
        )
    return True


def _held_out(keys: set[str], split: str, share: float, seed: int, is_by_signer: bool) -> set[str]:
    """A hash decides, so new clips never move old ones. Signers are too few to leave to chance."""
    draws = {key: derive_seed(split, seed, key) / 2**63 for key in keys}
    order = sorted(keys, key=draws.__getitem__)
    wanted = round(share * len(keys)) if is_by_signer else sum(d < share for d in draws.values())
    return set(order[: min(max(wanted, 1), len(order) - 1)])  # a small set keeps one on either side


def _first(entries: Iterable[Entry], limit: int | None, source: Source) -> list[Entry]:
    """Folders list one sign after another, so there a limit takes of each sign in turn."""
    if limit and source.is_by_sign:
        turns: defaultdict[str, Iterator[int]] = defaultdict(count)
        entries = sorted(entries, key=lambda entry: next(turns[entry.row.gloss]))
    return list(islice(entries, limit))


def splits_of(
    source: Source, data: DataSettings, is_usable: Callable[[Entry], bool]
) -> Iterator[tuple[str, list[Entry]]]:
    """In turn, since a pickle must be held whole."""
    train = list(filter(is_usable, source.entries("train")))
    if not train:
        raise UserError(f"{source.files['train']} holds no clip that can be used. Add some.")

    def carved(split: str, name: str, share: float) -> list[Entry]:
        is_by_signer = _is_by_signer(train, data)

        def key(entry: Entry) -> str:
            return str(entry.row.signer if is_by_signer else entry.row.name)

        keys = _held_out({*map(key, train)}, split, share, data.split_seed, is_by_signer)
        if not is_by_signer and all(
            len(entry.row.gloss.split()) == 1 or source.is_by_sign for entry in train
        ):
            # Of isolated signs, each keeps a clip to be learnt from.
            left = {entry.row.gloss for entry in train if key(entry) not in keys}
            keys -= {*{e.row.gloss: key(e) for e in train if e.row.gloss not in left}.values()}
        taken = [entry for entry in train if key(entry) in keys]
        train[:] = [entry for entry in train if key(entry) not in keys]
        if taken:
            whose = f": those of {some_of(sorted(keys))}" * is_by_signer
            say(
                f"There is no {name} split, so {len(taken)} training clips are held out for "
                f"it{whose}."
            )
        return taken

    has_test = "test" in source.files or not data.test_share
    test = [] if has_test else carved("test", "test", data.test_share)
    valid = list(filter(is_usable, source.entries("valid")))
    valid = valid or (carved("valid", "validation", data.valid_share) if data.valid_share else [])
    yield "train", _first(train, data.limit, source)
    train.clear()
    yield "valid", _first(valid, data.limit, source)
    yield "test", _first(test or filter(is_usable, source.entries("test")), data.limit, source)
