"""Users' code: what identifies it, how it is loaded, and which names it may take."""

from pathlib import Path

from graphrobust.support.user_code import code_digest, load_target
from tests.helpers import cli


def write(**files):
    for name, text in files.items():
        path = Path(*name.split("__")).with_suffix(".py")
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)


def test_an_edit_of_a_neighbour_changes_the_digest_and_the_loaded_code():
    write(main="from parts_of_mine.a import SIZE", unused="")
    write(parts_of_mine__a="from .b import SIZE", parts_of_mine__b="SIZE = 1")
    before = code_digest("main.py:SIZE")
    assert load_target("main.py:SIZE") == 1
    write(unused="SIZE = 3")
    assert code_digest("main.py:SIZE") == before
    write(parts_of_mine__b="SIZE = 2")
    assert code_digest("main.py:SIZE") != before and load_target("main.py:SIZE") == 2


def test_files_in_two_folders_each_get_their_own_neighbour():
    for folder, size in (("one", 1), ("two", 2)):
        write(**{f"{folder}__net": "from sizes import SIZE", f"{folder}__sizes": f"SIZE = {size}"})
    assert [load_target(f"{folder}/net.py:SIZE") for folder in ("one", "two")] == [1, 2]


def test_a_class_without_a_file_is_known_by_its_code_and_all_that_it_refers_to():
    def digest(size, body):
        names = {"__name__": "__main__", "SIZE": size}
        exec(f"class Net:\n    def forward(self):\n        return {body}", names)
        return code_digest(names["Net"])

    assert digest(1, "SIZE") == digest(1, "SIZE")
    assert len({digest(1, "SIZE"), digest(2, "SIZE"), digest(1, "-SIZE")}) == 3


def test_a_name_that_is_both_built_in_and_installed_is_refused(small_file, monkeypatch):
    write(their_attacks="def search(task):\n    return [[0, k + 1] for k in range(task.budget)]")
    Path("theirs-1.dist-info").mkdir()
    Path("theirs-1.dist-info/METADATA").write_text("Name: theirs\nVersion: 1\n")
    points = "[graphrobust.attacks]\ndice = their_attacks:search\naudit = their_attacks:search\n"
    Path("theirs-1.dist-info/entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(Path.cwd())
    attack = f"attack {small_file} --ratio 0.01 --method"
    assert cli(f"{attack} dice").refused("'dice' is both built in", "their_attacks:search")
    assert cli(f"{attack} their_attacks:search").record["attack_params"] == {}
    assert cli(f"{attack} graphrobust:dice").record["knows_test_labels"]
    assert cli(f"{attack} random").record["method"] == "random"
    Path("spec.yaml").write_text(
        "{datasets: csbm, models: mlp, attacks: {method: audit, ratio: 1}}"
    )
    assert cli("run spec.yaml --dry-run").refused("'audit' is both built in")
    listed = cli("list attacks")
    assert [record["name"] for record in listed.records].count("dice") == 1
    assert "'dice' is both built in" in listed.err
