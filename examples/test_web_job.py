"""Tests of job files, on a simulated cluster in virtual time. Nothing is started, so Docker is not needed:

pytest examples/test_web_job.py
"""

import os

import pytest

WEB = """
variable "image" { default = "web:1" }

job "web" {
  update {
    max_parallel     = 1
    min_healthy_time = "1m"
    auto_revert      = true
  }

  group "site" {
    count = 3

    task "server" {
      driver = "docker"
      config { image = var.image }
    }
  }
}
"""

BACKUP = """
job "backup" {
  type = "batch"

  periodic {
    crons            = ["0 3 * * *"]
    prohibit_overlap = true
  }

  task "dump" {
    driver = "docker"
    config { image = "backup:1" }
  }
}
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def running(job):
    return [alloc for alloc in await job.allocations() if alloc.client_status == "running"]


@pytest.mark.anyio
async def test_an_update_rolls_out_one_at_a_time(yurt_cluster):
    await yurt_cluster.submit(WEB)
    await yurt_cluster.advance("5m")

    job = await yurt_cluster.submit(WEB, variables={"image": "web:2"})
    await yurt_cluster.advance("30s")
    assert sorted(alloc.version for alloc in await running(job)) == [0, 0, 1]

    await yurt_cluster.advance("5m")
    assert [alloc.version for alloc in await running(job)] == [1, 1, 1]
    assert (await job.deployment()).status == "successful"


@pytest.mark.anyio
async def test_a_bad_update_is_reverted(yurt_cluster):
    await yurt_cluster.submit(WEB)
    await yurt_cluster.advance("5m")

    yurt_cluster.script("web", version=1, healthy=False)
    await yurt_cluster.submit(WEB, variables={"image": "web:broken"})
    await yurt_cluster.advance("30m")

    job = await yurt_cluster.job("web")
    assert job.spec.groups[0].tasks[0].config["image"] == "web:1"
    assert [alloc.version for alloc in await running(job)] == [2, 2, 2]


@pytest.mark.anyio
@pytest.mark.yurt(nodes=5)
async def test_the_site_survives_the_loss_of_a_node(yurt_cluster):
    job = await yurt_cluster.submit(WEB)
    await yurt_cluster.advance("5m")

    victim = (await running(job))[0].node_name
    await yurt_cluster.node(victim).kill()
    await yurt_cluster.advance("10m")

    homes = [alloc.node_name for alloc in await running(job)]
    assert len(homes) == 3
    assert victim not in homes


@pytest.mark.anyio
@pytest.mark.yurt(nodes=1)
async def test_the_backup_runs_every_night_for_a_week(yurt_cluster):
    yurt_cluster.script("backup", run_for="40m")
    job = await yurt_cluster.submit(BACKUP)

    await yurt_cluster.advance("4h")  # virtual time begins at midnight, UTC
    for _ in range(7):
        (last_night,) = await job.children()  # the one before it has been collected
        assert last_night.outcome == "succeeded"
        await yurt_cluster.advance("24h")


def test_with_a_client_of_nomad(yurt_server):
    nomad = pytest.importorskip("nomad")
    client = nomad.Nomad(address=os.environ["NOMAD_ADDR"])

    client.jobs.register_job({"Job": client.jobs.parse(WEB)})
    yurt_server.call(yurt_server.call(yurt_server.cluster.job, "web").wait_running)

    assert [alloc["ClientStatus"] for alloc in client.job.get_allocations("web")] == ["running"] * 3
