"""cSBM graphs that differ only in `phi_test` share a training, and no figure shows it."""

from pathlib import Path

from graphrobust.training.trainer import Trainer
from tests.helpers import cli
from tests.runner.support import measured, write_spec, written

SHAPE = "dataset: csbm, nodes: 150, features: 8, degree: 6, phi: 0.5"
NAMES = {"same": 0.5, "opposite": -0.5, "weaker": 0.2}


def test_each_graph_gets_what_a_fit_of_its_own_gives(monkeypatch, without_figures):
    datasets = ", ".join(
        f"{{{SHAPE}, name: {name}, phi_test: {phi}}}" for name, phi in NAMES.items()
    )
    write_spec(
        datasets=f"[{datasets}]",
        attacks=None,
        models="[gprgnn, gcn]",
        seeds="[1]",
        params="{epochs: 60, patience: 4, lr: 0.05}",
    )
    steps, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda trainer: steps.append(1) or step(trainer))
    assert cli("run spec.yaml --out together").code == 0
    together = len(steps)
    for name in NAMES:
        assert cli(f"run spec.yaml --out apart --only {name}").code == 0
    assert measured("together") == measured("apart")
    epochs = [record["epochs_run"] for record in measured("apart")]
    assert len(set(epochs[::2])) > 1
    assert together == max(epochs[::2]) + max(epochs[1::2])

    before = written("together", "checkpoints")
    lost = sorted(before)[-1]
    lost.unlink()
    for cell in Path("together/cells").iterdir():
        cell.unlink()
    assert cli("run spec.yaml --out together").code == 0
    after = written("together", "checkpoints")
    assert [path for path in before if before[path] != after[path]] == [lost]
    assert measured("together") == measured("apart")
