"""Surrogates and MLP floors that are trained once for all tests that ask for the same one.

Most attacks and audits start by training one, and most tests use the same few graphs. A fit is
reused only for the same arguments, down to every byte of the graph.
"""

import hashlib
import pickle
from dataclasses import fields, replace
from importlib import import_module

from graphrobust.support.deadline import require_time

TRAINING = ("graphrobust.attacks.surrogate", "graphrobust.analysis.mlp_floor")
FITS = {}


def share_fits(monkeypatch):
    for name in TRAINING:
        monkeypatch.setattr(import_module(name), "train", train_once)


def train_once(graph, model, **options):
    from graphrobust.training.train import train

    require_time()  # as a training would
    parts = [getattr(graph, each.name) for each in fields(graph)]
    key = hashlib.sha256(pickle.dumps([parts, getattr(model, "name", model), options])).digest()
    if key not in FITS:
        FITS[key] = train(graph, model, **options)
    return replace(FITS[key])
