"""A user's own training procedure."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch

import graphrobust
from graphrobust import InputError, NotApplicableError
from graphrobust.training.train import with_clean_twin
from tests.helpers import dense, with_shuffled_test_labels
from tests.models import shapes
from tests.models.support import easy_graph


def what_it_gets(graph, **options):
    seen = {}

    def spy(model, data, seed):
        seen.update(model=model, data=data, seed=seed)

    trained = graphrobust.train(graph, shapes.Plain, procedure=spy, seed=4, **options)
    return seen, trained


def test_gets_the_module_the_seed_and_no_test_label():
    graph = easy_graph()
    seen, trained = what_it_gets(graph)
    data = seen["data"]
    assert (type(seen["model"]), seen["seed"]) == (shapes.Plain, 4)
    assert (data.y[graph.split.test] == -1).all()
    for phase in ("train", "val"):
        np.testing.assert_array_equal(data.y[data[f"{phase}_mask"]], graph.y[graph.split[phase]])
    np.testing.assert_array_equal(data.x.numpy(), dense(graph.x))
    assert "left the weights" in trained.info.warnings[0]


def test_under_an_inductive_split_gets_only_the_training_graph():
    graph = graphrobust.generate(nodes=50, features=4, phi=0.5, phi_test=-0.5)
    data = what_it_gets(graph)[0]["data"]
    np.testing.assert_array_equal(data.x, graph.x[:50])
    assert not (data.val_mask | data.test_mask).any()


@pytest.mark.parametrize("model", [shapes.Plain, shapes.Lazy, "gcn", "evennet", "gnnguard"])
def test_trains_any_model_alike_whatever_the_test_labels(model):
    graph = easy_graph()
    trained = graphrobust.train(graph, model, procedure=shapes.fit)
    assert graphrobust.evaluate(trained, graph).accuracy > 0.75
    assert (trained.info.epochs_run, trained.info.path) == (None, "fast")
    shuffled = graphrobust.train(with_shuffled_test_labels(graph), model, procedure=shapes.fit)
    assert shuffled.digest == trained.digest


def test_is_tuned_poisoned_twinned_and_cached():
    graph = easy_graph()
    poisoned = graphrobust.attack(graph, "dice", ratio=0.8, threat="poisoning")
    model = f"{shapes.__file__}:Plain"
    options = {"procedure": f"{shapes.__file__}:fit", "cache": {}}
    trained = graphrobust.train(poisoned, model, tune={"steps": [0, 20]}, **options)
    assert trained.info.params == {"steps": 20}
    assert len(options["cache"]) == 3
    clean = graphrobust.train(graph, model, params={"steps": 20}, **options)
    assert len(options["cache"]) == 3

    trained.save("model.safetensors")
    loaded = graphrobust.load("model.safetensors", model=model)
    expected = graphrobust.evaluate(clean, graph).accuracy
    assert graphrobust.evaluate(loaded, poisoned).clean_accuracy == expected
    with pytest.raises(InputError, match="needs the procedure"):
        with_clean_twin(loaded, poisoned)


def test_may_return_another_module_and_draw_from_numpy():
    def on_a_copy(model, data, seed):
        student = copy.deepcopy(model)
        shapes.fit(student, data.clone(), seed, steps=np.random.randint(15, 25))  # noqa: NPY002
        return student

    first, again = (
        graphrobust.train(easy_graph(), shapes.Plain, procedure=on_a_copy) for _ in range(2)
    )
    assert first.digest == again.digest
    assert first.info.val_accuracy > 0.75


class Tempered(shapes.Plain):
    shift = 0.0

    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)
        self.register_buffer("prior", None)

    def forward(self, x, edge_index):
        prior = 0 if self.prior is None else self.prior
        return super().forward(x, edge_index) + prior + self.shift


def test_what_it_learns_is_saved_or_it_is_refused():
    def in_a_buffer(model, data, seed):
        model.prior = torch.tensor([0.0, 100.0])

    def in_an_attribute(model, data, seed):
        model.shift = 2.0

    trained = graphrobust.train(easy_graph(), Tempered, procedure=in_a_buffer)
    assert trained.predict(easy_graph()).all()
    with pytest.raises(InputError, match="parameter or a buffer"):
        graphrobust.train(easy_graph(), Tempered, procedure=in_an_attribute)


def test_a_module_with_a_fit_method_is_not_asked_to_use_it():
    class WithFit(shapes.Plain):
        def fit(self, *arguments):
            raise AssertionError

    assert graphrobust.train(easy_graph(), WithFit, params={"epochs": 3}).info.epochs_run == 3


@pytest.mark.parametrize(
    ("model", "options", "error", "words"),
    [
        ("prognn", {}, NotApplicableError, "a training procedure itself"),
        ("gcn", {"procedure": "fit"}, InputError, "file.py:function"),
        ("gcn", {"procedure": lambda model: None}, InputError, "model, data, seed"),
        ("gcn", {"weights": {}}, InputError, "Leave the procedure out"),
        ("gcn", {"params": {"step": 1}}, InputError, "Did you mean 'steps'"),
    ],
)
def test_mistakes_are_refused(model, options, error, words):
    with pytest.raises(error, match=words):
        graphrobust.train(easy_graph(), model, **{"procedure": shapes.fit, **options})


@pytest.mark.parametrize("edited", ["net.py", "net_width.py", "loop.py"])
def test_a_cache_does_not_outlive_an_edit(edited):
    sources = {
        "net.py": "from torch_geometric.nn import GCN\nfrom net_width import WIDTH\n"
        "def make(in_channels): return GCN(in_channels, WIDTH + 1, 2, 2)",
        "net_width.py": "WIDTH = 1",
        "loop.py": "def fit(model, data, seed): model.convs[-1].bias.data += 1",
    }
    for name, source in sources.items():
        Path(name).write_text(source)
    options = {"procedure": "loop.py:fit", "cache": {}}
    first = graphrobust.train(easy_graph(), "net.py:make", **options)
    assert graphrobust.train(easy_graph(), "net.py:make", **options) is first
    Path(edited).write_text(sources[edited].replace(" 1", " 3"))
    assert graphrobust.train(easy_graph(), "net.py:make", **options).digest != first.digest
