"""The cluster that `--jobs` starts: who can connect to it, and how it ends."""

import asyncio
import logging
from pathlib import Path

import psutil
from distributed import Client, Security
from distributed.comm import connect
from distributed.deploy import Cluster

from graphrobust.runner.cluster import local_cluster


def listening(process):
    return {tuple(each.laddr) for each in process.net_connections() if each.status == "LISTEN"}


async def answers(address, **options):
    try:
        comm = await asyncio.wait_for(connect(address, timeout=3, **options), 3)
    except (OSError, TimeoutError):
        return False
    await comm.close()
    return True


def test_only_the_runs_own_key_opens_its_ports_and_none_serves_http():
    before = listening(psutil.Process())
    with local_cluster(1) as cluster, Client(cluster, set_as_default=False) as client:
        assert client.submit(abs, -1).result() == 1
        (nanny,) = cluster.workers.values()
        addresses = [cluster.scheduler_address, nanny.address, nanny.worker_address]
        ports = (listening(psutil.Process()) - before) | listening(psutil.Process(nanny.pid))
        assert {f"tls://{host}:{port}" for host, port in ports} == set(addresses)
        assert {host for host, _ in ports} == {"127.0.0.1"}

        own = cluster.security.get_connection_args("client")
        # This client trusts the cluster, so it is the cluster that turns it away.
        other = Security.temporary()
        other.tls_ca_file = cluster.security.tls_ca_file
        stranger = other.get_connection_args("client")

        async def all_answers():
            allowed = [await answers(each, **own) for each in addresses]
            without_key = [answers(each.replace("tls", "tcp")) for each in addresses]
            other_key = [answers(each, **stranger) for each in addresses]
            return allowed, await asyncio.gather(*without_key, *other_key)

        assert asyncio.run(all_answers()) == ([True] * 3, [False] * 6)
        scratch = Path(nanny.worker_dir)
        assert any(folder.stat().st_mode & 0o077 == 0 for folder in scratch.parents)


def test_dask_is_quiet_until_the_last_connection_is_closed_and_no_longer(monkeypatch, caplog):
    close, of_dask = Cluster._close, logging.getLogger("distributed")
    late = logging.getLogger("distributed.batched")

    async def close_noisily(cluster):
        late.info("Batched Comm Closed")
        await close(cluster)

    monkeypatch.setattr(Cluster, "_close", close_noisily)
    monkeypatch.setattr(of_dask, "handlers", [caplog.handler])
    monkeypatch.setattr(of_dask, "propagate", False)
    with local_cluster(0):
        pass
    late.info("Of the user's own cluster")
    assert caplog.messages == ["Of the user's own cluster"]
