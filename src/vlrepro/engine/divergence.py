"""Explains a loss, a gradient or a model that is not finite."""

from collections.abc import Sequence

from vlrepro.config.extensions import CustomOptimizer
from vlrepro.engine.extending import EXTRA
from vlrepro.engine.history import TASK_LOSS
from vlrepro.engine.settings import TrainSettings

AFFECTS_RESULTS = False
_USUAL_CAUSES = "a division by 0, a logarithm or root of 0 or less, or an overflow"


def explain_divergence(
    step: int,
    faults: Sequence[str],
    settings: TrainSettings,
    key: str,
    objective: str,
    is_validation: bool,
) -> str:
    """Say what is not finite at `step`, and what to do. `faults` name the figures that are not.

    `key` names the section of the `settings`, and `objective` a user's function for the loss.
    """
    terms = {
        EXTRA + name: f"{key}.extra_losses.{name} ({term.function})"
        for name, term in (settings.extra_losses or {}).items()
    }
    if (bad_terms := [terms[name] for name in faults if name in terms]) and TASK_LOSS not in faults:
        return (
            f"The loss term {' and '.join(bad_terms)} is not finite at step {step}, though the "
            f"rest of the loss is. Look in it for {_USUAL_CAUSES}."
        )

    if step == 1 and not is_validation and "model" not in faults:
        advice = "No weight has been updated yet, so check the data, the network and the loss."
    else:
        advice = (
            f"Lower {key}.learning_rate (now {settings.learning_rate}) or raise {key}.warmup_steps."
        )
        if isinstance(settings.optimizer, CustomOptimizer):
            advice += f" Or check the update of {settings.optimizer.function}."

    if "loss" in faults:
        loss = "validation loss" if is_validation else "loss"
        if objective:
            return (
                f"The {loss} of {objective} is not finite at step {step}. "
                f"Look in it for {_USUAL_CAUSES}. {advice}"
            )
        no_parts = {"loss", "gradient_norm", TASK_LOSS, *terms}
        if parts := [name for name in faults if name not in no_parts]:
            return (
                f"The {loss} is not finite at step {step}, in {' and '.join(parts)}. "
                f"Look there for {_USUAL_CAUSES}. {advice}"
            )
        return f"The {loss} is not finite at step {step}. {advice}"
    own = [*terms.values(), *([objective] if objective else [])]
    if own and [*faults] == ["gradient_norm"]:
        return (
            f"The gradient norm is not finite at step {step}, though the loss is. Look in "
            f"{' and '.join(own)} for a root or a power of 0, or for such a value in "
            f"the branch that torch.where leaves out. {advice}"
        )
    return f"The {faults[0].replace('_', ' ')} is not finite at step {step}. {advice}"
