"""Every public function and class documents each parameter, and has an example that runs."""

import doctest
import inspect
import re

import pytest

import graphrobust


def public():
    """The names of `__all__`, and the methods that their classes offer."""
    for name in graphrobust.__all__:
        thing = getattr(graphrobust, name)
        if callable(thing):
            yield pytest.param(thing, id=name)
        if inspect.isclass(thing):
            for member in OFFERED_METHODS.get(name, ()):
                yield pytest.param(getattr(thing, member), id=f"{name}.{member}")


OFFERED_METHODS = {
    "AttackTask": ["rng", "scores", "edge_gradients"],
    "Graph": ["save", "to_pyg", "from_pyg", "from_scipy", "from_networkx"],
    "RunResult": ["text"],
    "TrainedModel": ["save", "scores", "predict"],
}


def parameters(thing):
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return []
    found = inspect.signature(thing).parameters.values()
    return [each for each in found if each.name != "self" and not each.name.startswith("_")]


@pytest.mark.parametrize("thing", list(public()))
def test_each_parameter_is_documented_with_its_default(thing):
    entries = dict(re.findall(r"^    \**(\w+): (.+(?:\n     +.+)*)", inspect.getdoc(thing), re.M))
    for parameter in parameters(thing):
        assert parameter.name in entries
        if parameter.default is not parameter.empty and not inspect.isclass(thing):
            assert "default" in entries[parameter.name].lower(), parameter.name


@pytest.mark.parametrize("thing", list(public()))
def test_the_example_gives_what_it_shows(thing):
    parsed = doctest.DocTestParser().get_doctest(
        inspect.getdoc(thing), {"graphrobust": graphrobust}, thing.__name__, None, None
    )
    assert any(example.want for example in parsed.examples)
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(parsed).failed
