"""Checks the clips and fills their gaps, into `data/prepared`."""

from typing import Any

from vlrepro.data.generated import GENERATED, generated_credit
from vlrepro.errors import say
from vlrepro.families.sign.preparation import REJECTED, prepare
from vlrepro.families.sign.settings import Params
from vlrepro.families.sign.sources import generated_source, user_source
from vlrepro.io.layout import PREPARED


def preprocess(params: Params) -> dict[str, Any]:
    source = user_source(params.data.source, params.data.encoding) or generated_source(GENERATED)
    counts = prepare(source, PREPARED, params.data, generated_credit())
    if any(count["rejected"] for count in counts.values()):
        say(f"{PREPARED / REJECTED} has each rejected clip with its reason.")
    say("Clips: " + ", ".join(f"{count['clips']} {s}" for s, count in counts.items()) + ".")
    return counts
