import os

# Before anything loads a maths library: parallel test workers must not fight over the cores.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

# The tests start many processes, and each would compile the whole package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

import gc
import inspect
import sys
from contextlib import ExitStack
from pathlib import Path

gc.set_threshold(5000)  # as the command does

import hypothesis
import pytest
from hypothesis.internal.conjecture import providers

import graphrobust
from tests.shared_fits import share_fits
from tests.warm_start import warm_commands

sys.dont_write_bytecode = False
hypothesis.settings.register_profile(
    "quick",
    max_examples=15,
    deadline=None,
    derandomize=True,
    database=None,
    phases=["explicit", "generate"],  # shrinking a case that trains a model takes minutes
)
hypothesis.settings.load_profile("quick")
# Hypothesis also draws the literals of whichever modules are loaded, so its examples would depend
# on the tests that a worker ran before.
providers._get_local_constants = providers.Constants

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("GRAPHROBUST_DATA") or ROOT.parent / "shared" / "data").absolute()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config):
    """The workers share one warm process. As it starts first, it alone compiles the bytecode."""
    stack = ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(warm_commands())


def pytest_collection_finish():
    """Each full collection of garbage would walk all of torch's and PyG's objects."""
    gc.freeze()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """An empty working folder and cache, and a dead proxy for every host but loopback."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAPHROBUST_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name, value in {
        "http": "http://127.0.0.1:9",
        "https": "http://127.0.0.1:9",
        "no": "127.0.0.1",
    }.items():
        monkeypatch.setenv(f"{name}_proxy", value)
        monkeypatch.setenv(f"{name}_proxy".upper(), value)


@pytest.fixture(autouse=True)
def shared_fits(request, monkeypatch):
    """A test that patches something may be watching the training, so it gets its own fits."""
    patches = "monkeypatch" in inspect.signature(request.function).parameters
    if not (patches or request.node.get_closest_marker("own_fits")):
        share_fits(monkeypatch)


@pytest.fixture
def datasets(monkeypatch):
    """The folder of public datasets."""
    if not (DATA / "gnn-meta-attack" / "cora.npz").exists():
        pytest.skip("needs the public datasets: set GRAPHROBUST_DATA to a folder that has them")
    monkeypatch.setenv("GRAPHROBUST_DATA", str(DATA))
    return DATA


@pytest.fixture(scope="session")
def warm():
    """A folder of commands that start at once, for processes whose own start is not the point."""
    with warm_commands() as folder:
        yield folder


@pytest.fixture(scope="session")
def small():
    return graphrobust.generate(nodes=200, features=16, degree=6, seed=1)


@pytest.fixture
def small_file(small):
    small.save("small.npz")
    return "small.npz"


@pytest.fixture
def without_figures(monkeypatch):
    """Drawing them is most of a small run's time."""
    monkeypatch.setattr("graphrobust.reports.score_charts.MOST_FIGURES", 0)
