"""Files of earlier releases are upgraded as they are opened, and keep their digests."""

import json
from dataclasses import replace

import numpy as np
import safetensors
import safetensors.torch

import graphrobust
from graphrobust.training.checkpoint import FORMAT
from graphrobust.training.info import settings_digest

FIRST_FIELDS = (
    "model params seed dataset split_seed in_channels out_channels graph_digest clean_digest "
    "epochs_run val_accuracy val_loss seconds device threads torch_version"
)
GRAPH = graphrobust.generate(nodes=100, features=8, seed=1)


def header_of(path):
    with safetensors.safe_open(path, "pt") as opened:
        return json.loads(opened.metadata()["graphrobust"])


def as_first_written(trained, path, **more):
    trained.save(path)
    header = header_of(path)
    header["format_version"] = 1
    header["training"] = {key: header["training"][key] for key in FIRST_FIELDS.split()} | more
    tensors = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file(tensors, path, {"graphrobust": json.dumps(header)})
    return graphrobust.load(path)


def test_a_setting_that_came_later_is_filled_in_and_no_digest_changes(tmp_path):
    new = graphrobust.train(GRAPH, "gnnguard", params={"epochs": 3, "carry_cuts": False})
    params = {key: value for key, value in new.info.params.items() if key != "carry_cuts"}
    old = replace(new, info=replace(new.info, params=params))
    opened = as_first_written(old, tmp_path / "old.safetensors")
    opened.save(tmp_path / "again.safetensors")
    assert header_of(tmp_path / "again.safetensors")["format_version"] == FORMAT.format_version
    for each in (opened, graphrobust.load(tmp_path / "again.safetensors")):
        assert each.info.params == new.info.params
        assert (each.digest, settings_digest(each.info)) == (old.digest, settings_digest(old.info))
        assert np.array_equal(each.scores(GRAPH), new.scores(GRAPH))


def test_warnings_get_their_codes_and_the_examinations_are_left_out(tmp_path):
    trained = graphrobust.train(GRAPH, "mlp", params={"epochs": 1})
    texts = ["It may have memorised it.", "It drops edges.", "It gives another output each time."]
    opened = as_first_written(trained, tmp_path / "old.safetensors", warnings=texts)
    assert opened.info.warning_codes == {texts[0]: "unsound-model", texts[1]: "training-note"}
