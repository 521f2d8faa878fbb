"""The models by name. A new one takes a file beside this and an entry here."""

from dataclasses import dataclass

from graphrobust.params import Count, Depth, NonNegative, Param, Positive, Rate, Share, Width
from graphrobust.registry import Entry, Registry

EPOCHS = Param("epochs", Count, 200, "most epochs to train")
PATIENCE = Param("patience", Count, 30, "stop after this many epochs without a lower validation loss")
LR = Param("lr", Positive, 0.01, "Adam's learning rate")
WEIGHT_DECAY = Param("weight_decay", NonNegative, 5e-4, "L2 penalty on the weights")
TRAINER = (EPOCHS, PATIENCE, LR, WEIGHT_DECAY)

HIDDEN = Param("hidden", Width, 64, "hidden units")
DROPOUT = Param("dropout", Rate, 0.5, "dropout rate")
FILTER = (
    HIDDEN,
    DROPOUT,
    Param("order", Depth, 10, "K, the filter's highest power"),
    Param("alpha", Share, 0.1, "the filter's initial decay"),
    Param("propagation_dropout", Rate, 0.5, "dropout rate just before the filter"),
    Param("filter_lr", Positive, 0.01, "learning rate of the filter's coefficients"),
)
ODD_PENALTY = Param("odd_penalty", NonNegative, 0.05, "η, the L1 penalty on odd-order coefficients")


@dataclass(frozen=True)
class ModelEntry(Entry):
    """A model's registration. The trainer's own settings are added to its `params`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "params", tuple({p.name: p for p in TRAINER + self.params}.values()))


def _builtin(name: str, target: str, summary: str, *params: Param) -> ModelEntry:
    return ModelEntry(name, f"{__name__}.{target}", summary, params)


MODELS = Registry(
    "model",
    _builtin("evennet", "evennet:EvenNet", "Learned filter over even hops only", *FILTER),
    _builtin("evenreg", "evenreg:EvenReg", "Learned filter with odd hops penalised", *FILTER, ODD_PENALTY),
    _builtin("gprgnn", "gprgnn:GPRGNN", "Learned filter over all hops", *FILTER),
    _builtin("gcn", "gcn:GCN", "Two graph convolutions", HIDDEN, DROPOUT),
    _builtin("mlp", "mlp:MLP", "Two layers that ignore the edges", HIDDEN, DROPOUT),
)
