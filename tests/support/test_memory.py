import sys

import pytest

from graphrobust.support import memory
from tests.helpers import shell


@pytest.mark.parametrize(
    ("membership", "folder", "names"),
    [
        ("0::/jobs/one/step", "jobs", ("memory.max", "memory.current", "inactive_file")),
        (
            "3:cpu:/\n4:memory:/jobs/one",
            "memory/jobs/one",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_cgroups_limit_counts_less_what_it_cannot_reclaim(
    tmp_path, monkeypatch, membership, folder, names
):
    limit, use, cached = names
    (tmp_path / "cgroup").write_text(membership)
    (tmp_path / folder).mkdir(parents=True)
    for name, text in {limit: "1000", use: "700", "memory.stat": f"anon 1\n{cached} 50"}.items():
        (tmp_path / folder / name).write_text(text)
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "cgroup")
    assert memory.available_bytes() == 350


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize("flag", ["-v", "-d"])
def test_an_rlimit_counts(flag):
    code = "from graphrobust.support.memory import available_bytes; print(available_bytes())"
    assert 1e7 < int(shell(f"ulimit {flag} 300000; python -c '{code}'").out) < 300_000 * 1024
