"""A function from a graph to scores is a model, and is scored as calling it directly would."""

import json
import threading
import urllib.request
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from torch_geometric.utils import scatter

import graphrobust
from graphrobust import InputError, NotApplicableError, WorkError
from tests.helpers import cli
from tests.models.shapes import Plain

GRAPH = graphrobust.generate(nodes=120, features=8, degree=5, phi=0.6, seed=2)
DATA = GRAPH.to_pyg()
SEARCH = {"method": "search", "ratio": 0.05, "params": {"passes": 30, "true_labels": True}}


def spread(x, edge_index, edge_weight=None):
    weights = 1 if edge_weight is None else edge_weight[:, None]
    return x + scatter(x[edge_index[0]] * weights, edge_index[1], 0, len(x)) / 3


_H, _Y = spread(DATA.x, DATA.edge_index)[DATA.train_mask], DATA.y[DATA.train_mask]
WEIGHTS = 4 * torch.stack([_H[label == _Y].mean(0) for label in (0, 1)], 1)


def logits(x, edge_index, edge_weight=None):
    return spread(x, edge_index, edge_weight) @ WEIGHTS


def taken_in(predictor, graph=GRAPH, **options):
    return graphrobust.train(graph, predictor, trained_on_split=True, **options)


@dataclass
class Scorer:
    """A dataclass has no hash."""

    calls: list = field(default_factory=list)
    scale: float = 1.0

    def __call__(self, x, edge_index, edge_weight=None):
        self.calls.append(1)
        return self.scale * logits(x, edge_index, edge_weight).numpy()

    def forward(self, data):
        return self(data.x, data.edge_index)


def spoils_its_inputs(x, edge_index):
    scores = logits(x, edge_index)
    x.numpy()[:], edge_index.numpy()[:] = 0, 0
    return scores


FORMS = {
    "tensor": logits,
    "float64": lambda x, edge_index: logits(x, edge_index).double().numpy(),
    "lists": lambda data: logits(data.x, data.edge_index).tolist(),
    "probabilities": lambda x, edge_index: logits(x, edge_index).softmax(1).tolist(),
    "one probability": lambda x, edge_index: logits(x, edge_index).softmax(1)[:, 1].tolist(),
    "one logit": lambda x, edge_index: logits(x, edge_index).diff().numpy(),
    "with embeddings": lambda x, edge_index: (logits(x, edge_index).numpy(), x),
    "object": Scorer(),
    "method": Scorer().forward,
    "partial": partial(logits, edge_weight=None),
    "in place": spoils_its_inputs,
}


def chances(scores):
    is_share = scores.min() >= 0 and np.allclose(scores.sum(1), 1)
    return scores if is_share else softmax(scores, 1)


def assert_scored_as_if_called(trained, attacked, directly):
    record = graphrobust.measure(trained, attacked)
    for key, graph in (("clean_accuracy", attacked.clean), ("accuracy", attacked)):
        data = graph.to_pyg()
        own = directly(data)
        right = own.argmax(1) == data.y.numpy()
        assert record[key] == pytest.approx(right[data.test_mask].mean())
        np.testing.assert_allclose(chances(trained.scores(graph)), own, atol=1e-5)
    assert record["accuracy"] < record["clean_accuracy"]
    assert (record["reached"], record["warnings"]) == (True, [])


@pytest.mark.parametrize("form", FORMS)
def test_clean_and_attacked_scores_are_the_functions_own(form):
    trained = taken_in(FORMS[form])
    attacked = graphrobust.attack(GRAPH, victim=trained, **SEARCH)
    assert_scored_as_if_called(
        trained, attacked, lambda data: logits(data.x, data.edge_index).softmax(1).numpy()
    )


def test_a_gnn_that_feeds_boosted_trees():
    trees = HistGradientBoostingClassifier(max_iter=10, min_samples_leaf=2).fit(_H, _Y)

    def predict(data):
        return trees.predict_proba(spread(data.x, data.edge_index).numpy())

    trained = taken_in(predict)
    attacked = graphrobust.attack(GRAPH, victim=trained, **SEARCH)
    assert_scored_as_if_called(trained, attacked, predict)
    with pytest.raises(InputError, match="only its decisions"):
        taken_in(lambda x, edge_index: trees.predict(spread(x, edge_index)))


@pytest.mark.parametrize("method", ["search", "prbcd", "injection"])
def test_the_count_is_what_the_function_saw(method):
    trained = taken_in(scorer := Scorer())
    scorer.calls.clear()
    params = {"passes": 30} if method == "search" else {"steps": 2}
    attacked = graphrobust.attack(GRAPH, method, ratio=0.05, victim=trained, params=params)
    assert attacked.perturbation.attack.model_calls == len(scorer.calls) > 0


@pytest.mark.parametrize(("predictor", "aim"), [(logits, "adaptive"), (Scorer(), "transfer")])
def test_gradients_are_used_where_they_exist(predictor, aim):
    trained = taken_in(predictor)
    attacked = graphrobust.attack(GRAPH, "prbcd", ratio=0.1, victim=trained, params={"steps": 5})
    assert attacked.perturbation.attack.aim == aim


def test_kept_weights_and_features_reach_it():
    data = DATA.clone()
    data.edge_weight = torch.rand(data.num_edges, generator=torch.Generator().manual_seed(0))
    data.edge_attr = data.edge_weight[:, None].square()
    graph = graphrobust.generate(data, keep="directions,weights,edge-features")

    def predict(data):
        values = torch.tensor(data.edge_weight.numpy() + data.edge_attr[:, 0].numpy())
        return logits(data.x, data.edge_index, values).softmax(1).numpy()

    trained = taken_in(predict, graph)
    assert trained.info.kept_ignored == []
    assert_scored_as_if_called(
        trained, graphrobust.attack(graph, victim=trained, **SEARCH), predict
    )
    transferred = graphrobust.attack(graph, "prbcd", ratio=0.1, victim=trained, params={"steps": 1})
    assert transferred.perturbation.attack.aim == "transfer"


def test_it_follows_the_rules_for_given_weights():
    with pytest.raises(InputError, match="random split"):
        graphrobust.train(GRAPH, logits)
    with pytest.raises(NotApplicableError, match="Poisoning acts through training"):
        taken_in(logits, graphrobust.attack(GRAPH, "dice", ratio=0.1, threat="poisoning"))
    trained = taken_in(logits)
    for method in ("metattack", "meta-pgd", "search"):
        with pytest.raises(NotApplicableError, match="Poisoning acts through training"):
            graphrobust.attack(GRAPH, method, ratio=0.1, threat="poisoning", victim=trained)
    with pytest.raises(InputError, match="trained elsewhere"):
        graphrobust.audit(trained, GRAPH, ratio=0.1, threat="poisoning")
    for options, words in (
        ({"weights": {}}, "already trained"),
        ({"procedure": lambda model, data, seed: None}, "already trained"),
        ({"tune": {"lr": [0.1, 0.2]}}, "nothing to tune"),
        ({"harden": "adversarial"}, "needs the built-in trainer"),
    ):
        with pytest.raises(InputError, match=words):
            taken_in(logits, **options)


def test_a_factory_is_never_taken_for_a_predictor_in_silence():
    def for_data(data, in_channels, out_channels):
        return Plain(in_channels, out_channels)

    assert (
        graphrobust.train(GRAPH, for_data, params={"data": "a", "epochs": 2}).info.epochs_run == 2
    )
    with pytest.raises(InputError, match="yet it returns a module"):
        taken_in(lambda data: Plain(8, 2))
    with pytest.raises(InputError, match="call its arguments x and edge_index"):
        taken_in(lambda nodes, links: logits(nodes, links))


def test_it_is_examined_like_any_model():
    kept = {}

    def caches(x, edge_index):
        return logits(x, kept.setdefault(len(x), edge_index))

    def noisy(x, edge_index):
        return logits(x, edge_index).numpy() + np.random.default_rng().random((len(x), 2))

    def blind(x, edge_index):
        return x @ WEIGHTS

    def codes(predictor):
        record = graphrobust.measure(taken_in(predictor), attacked, max_drop=0.9)
        return record["passed"], [each["code"] for each in record["warnings"]][:1]

    attacked = graphrobust.attack(GRAPH, "dice", ratio=0.1)
    assert codes(caches) == (False, ["keeps-graph"])
    assert codes(noisy) == (False, ["random-model"])
    assert codes(blind) == (False, ["ignores-edges"])
    blind.ignores = "edges"
    assert codes(blind) == (True, [])


def test_it_votes_and_is_certified(monkeypatch):
    trained = taken_in(FORMS["one probability"], harden="vote", params={"parts": 5})
    (record,) = graphrobust.certify(trained, GRAPH, radius=1)
    assert 0 < record["certified_accuracy"] <= record["accuracy"]


def test_a_checkpoint_knows_the_function_by_its_answers():
    trained = taken_in(scorer := Scorer())
    trained.save("f.safetensors")
    opened = graphrobust.load("f.safetensors", model=scorer)
    assert graphrobust.evaluate(opened, GRAPH).accuracy > 0.7
    scorer.scale = 1.01
    assert taken_in(scorer).digest != trained.digest
    for use in (graphrobust.evaluate, partial(graphrobust.audit, ratio=0.1)):
        with pytest.raises(InputError, match="does not answer as it did"):
            use(opened, GRAPH)
    with pytest.raises(InputError, match="name it again"):
        graphrobust.evaluate(graphrobust.load("f.safetensors"), GRAPH)
    with pytest.raises(InputError, match="is neither"):
        graphrobust.evaluate(graphrobust.load("f.safetensors", model=Plain), GRAPH)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.left -= 1
        if self.server.left < 0:
            return self.server.fail(self)
        scores = self.server.sign * logits(*map(torch.tensor, asked))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(scores.tolist()).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.left, server.sign = np.inf, 1
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


CLIENT = """
import json
import urllib.request


def ask(x, edge_index, url, timeout=60):
    body = json.dumps([x.tolist(), edge_index.tolist()]).encode()
    with urllib.request.urlopen(url, body, timeout) as answer:
        return json.load(answer)
"""


def test_a_service_in_a_pipe(service):
    Path("client.py").write_text(CLIENT)
    GRAPH.save("graph.npz")
    train = f"train graph.npz --model client.py:ask --set url={service.url} --trained-on-split"
    attack = "attack --victim - --method search --ratio 0.05 --set passes=30 --set true_labels=true"
    record = cli(f"{train} | {attack} | evaluate -").record
    assert record["accuracy"] < record["clean_accuracy"] and record["model_calls"] > 20
    assert cli(f"{train} --set epochs=3").refused("already trained", "epochs")


@pytest.mark.parametrize("fault", ["error", "silence"])
def test_a_service_that_fails_at_any_point_is_failed_work(service, fault):
    def ask(x, edge_index):
        body = json.dumps([x.tolist(), edge_index.tolist()]).encode()
        patience = 0.02 if fault == "silence" and service.left <= 0 else 60
        with urllib.request.urlopen(service.url, body, patience) as answer:
            return json.load(answer)

    silence = threading.Event()
    service.fail = lambda asked: asked.send_error(503) if fault == "error" else silence.wait(0.1)
    trained = taken_in(ask)
    for left in (0, 15, 40):
        service.left = left
        with pytest.raises(WorkError, match=r"fails on a graph.*(503|timed out)"):
            attacked = graphrobust.attack(GRAPH, victim=trained, **SEARCH)
            graphrobust.measure(trained, attacked, max_drop=1)


def test_a_failure_on_new_nodes_is_no_skipped_cell():
    def ask(x, edge_index):
        if len(x) > GRAPH.num_nodes:
            raise TimeoutError
        return logits(x, edge_index)

    with pytest.raises(WorkError, match="TimeoutError"):
        graphrobust.attack(GRAPH, victim=taken_in(ask), new_nodes=1, **SEARCH)


def test_a_spec_reuses_nothing_once_the_service_has_changed(service, without_figures):
    Path("client.py").write_text(CLIENT)
    model = {"model": "client.py:ask", "params": {"url": service.url}, "trained_on_split": True}
    poisoning = {"method": "dice", "ratio": 0.1, "threat": "poisoning"}
    spec = {
        "datasets": GRAPH,
        "attacks": [SEARCH | {"aim": "adaptive"}, poisoning],
        "models": model,
    }
    clean, attacked, poisoned = graphrobust.run(spec, out="results")
    assert (clean["parameters"], poisoned["status"]) == (None, "skipped")
    assert list(graphrobust.run(spec, out="results"))[1] == attacked
    service.sign = -1
    again, reattacked, _ = graphrobust.run(spec, out="results")
    assert again["accuracy"] == pytest.approx(1 - clean["accuracy"])
    assert reattacked["victim"] != attacked["victim"]
    service.left, service.fail = 0, lambda asked: asked.send_error(503)
    assert [each["status"] for each in graphrobust.run(spec, out="results")][:2] == ["failed"] * 2


def test_an_audit_of_a_function_that_cannot_be_copied():
    lock = threading.Lock()

    def predict(x, edge_index):
        with lock:
            return logits(x, edge_index).numpy()

    (worst,) = graphrobust.audit(taken_in(predict), GRAPH, ratio=0.05, effort="quick")
    assert worst["accuracy"] < worst["clean_accuracy"] and worst["reached"]
