"""The settings of the default training procedure."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from graphrobust.support.params import Count, NonNegative, Param, Positive, literal

STOPPING_METRICS = (
    "loss",
    "accuracy",
    "balanced_accuracy",
    "macro_f1",
    "roc_auc",
    "average_precision",
)


def _class_weights(value: Any) -> Any:
    value = literal(value)
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None or value == "balanced":
        return value
    if isinstance(value, list | tuple) and any(value):
        return list(value)
    raise ValueError("it should be balanced, or a weight for each class, as in 1,10")


def _underscored(value: Any) -> Any:
    return value.replace("-", "_") if isinstance(value, str) else value


EPOCHS = Param("epochs", Count, 200, "most epochs to train")
PATIENCE = Param("patience", Count, 30, "stop after this many epochs without a gain in validation")
LR = Param("lr", Positive, 0.01, "Adam's learning rate")
WEIGHT_DECAY = Param("weight_decay", NonNegative, 5e-4, "L2 penalty on the weights")
CLASS_WEIGHTS = Param(
    "class_weights",
    Annotated[list[NonNegative] | Literal["balanced"] | None, BeforeValidator(_class_weights)],
    None,
    "each class's weight in the loss: balanced, or numbers such as 1,10",
)
STOP_ON = Param(
    "stop_on",
    Annotated[Literal[STOPPING_METRICS], BeforeValidator(_underscored)],
    "loss",
    f"what marks the best epoch in validation: {', '.join(STOPPING_METRICS)}",
)

TRAINER = (EPOCHS, PATIENCE, LR, WEIGHT_DECAY, CLASS_WEIGHTS, STOP_ON)
TRAINER_KEYS = tuple(param.name for param in TRAINER)
# These are recorded only when they are given, so that a digest does not depend on them otherwise.
OPTIONAL_KEYS = (CLASS_WEIGHTS.name, STOP_ON.name)
