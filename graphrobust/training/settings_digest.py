"""What poisoning is aimed at: a model and the way it is trained, whatever the seed and weights."""

from graphrobust.support.digest import digest
from graphrobust.training.info import TrainingInfo


def settings_digest(info: TrainingInfo) -> str:
    hardening = [info.harden, info.trained_against]
    return digest(info.model, info.params, info.procedure, info.graph_input, hardening)
