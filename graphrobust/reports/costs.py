"""What each model and each attack costs."""

from functools import partial
from operator import itemgetter, methodcaller

from graphrobust.experiments.results import estimate_of, grouped
from graphrobust.reports.details import once_per, over_seeds, setting
from graphrobust.reports.layout import Layout
from graphrobust.reports.table import Figure, Heading, Rows, Table
from graphrobust.reports.wording import extent

_SPREADS = {"ci": " ± 95% interval", "sd": " ± standard deviation", "none": ""}


def cost_table(layout: Layout) -> Table:
    done = layout.shown.done
    with_memory = any("peak_memory" in record for record in done)
    figure = partial(Figure.of, spread=layout.spread)
    rows: Rows = []
    for names, own in grouped(done, itemgetter("dataset_name", "model_name")).items():
        fits = once_per("checkpoint", own)
        fitted = [record for record in fits if record["epochs_run"] != 0]  # not given weights
        timed = once_per("checkpoint", (r for r in own if r.get("inference_seconds") is not None))
        counts = [r["parameters"] for r in own if r.get("parameters") is not None]
        per_epoch = (r["train_seconds"] / r["epochs_run"] for r in fitted if r["epochs_run"])
        row: list[Figure | str] = [
            *map(layout.names, names),
            " or ".join(dict.fromkeys(record.get("train_path") or "–" for record in fits)),
            extent(counts) or "–",
            figure(estimate_of(record["train_seconds"] for record in fitted), scale=1, digits=2),
            figure(estimate_of(per_epoch), scale=1000),
            figure(estimate_of(record["inference_seconds"] for record in timed), scale=1000),
        ]
        if with_memory:
            peak = estimate_of(record.get("peak_memory") for record in fits)
            row.append(figure(peak, scale=1e-6, digits=0))
        rows.append([*row, str(len(fits))])
    header = ["Dataset", "Model", "Path", "Parameters"]
    header += [Heading.of("", "Training", unit) for unit in ("seconds", "ms per epoch")]
    header += [Heading.of("", "Inference", "ms")]
    devices = "; ".join(dict.fromkeys(f"{r['device']}, threads = {r['threads']}" for r in done))
    note = (
        "Training is one fit with the chosen settings, validation included. Inference is one pass "
        "from the clean graph to all its nodes' scores, the model's own preprocessing included. "
        f"Mean{_SPREADS[layout.spread]} over n fits, on {devices}. "
        "On the fast path sparse features stay sparse."
    )
    if with_memory:
        header.append("Peak MB")
        note += " Memory is that of a whole process, torch included."
    return Table("Size, training time and inference time", note, [*header, "n"], rows, 3, "cost")


def attack_table(layout: Layout) -> Table:
    attacked = (r for r in layout.shown.done if r["attack_name"] and "audit_suite" not in r)
    graphs = once_per("graph", attacked)
    counted = {"budget": "Budget", "added": "Added", "removed": "Removed"}
    if any(record.get("edits") for record in graphs):
        counted["edits"] = "Feature edits"
    rows: Rows = []
    for labels, own in grouped(graphs, partial(setting, layout)).items():
        seconds = Figure.of(over_seeds(own, itemgetter("attack_seconds")), layout.spread, 1, 2)
        counts = [over_seeds(own, methodcaller("get", key)) for key in counted]
        n = str(len({record["seed"] for record in own}))
        rows.append(
            [*labels, seconds, *(Figure.of(each, layout.spread, 1, 0) for each in counts), n]
        )
    header = ["Dataset", "Attack", "Seconds", *counted.values(), "n"]
    note = f"Mean{_SPREADS[layout.spread]} over n seeds."
    return Table("Attack time and flips", note, header, rows, 2, "attack-cost")
