"""Choosing cgroups, against folders that are laid out as the kernel's are. A machine has only one of the versions."""

import os
import subprocess

import pytest

from yurt.drivers.keeper import cgroups
from yurt.drivers.process.isolation import Limiter

SIZE = {"cpu_mhz": 2048, "memory_mb": 1, "memory_max_mb": 2}


@pytest.fixture
def find(tmp_path):
    def find(memberships, mounts):
        (process := tmp_path / "proc" / "self").mkdir(parents=True, exist_ok=True)
        (process / "cgroup").write_text(memberships)
        lines = (f"1 1 0:1 {root} {tmp_path}/{at} rw shared:1 - {kind}\n" for root, at, kind in mounts)
        (process / "mountinfo").write_text("".join(lines))
        return Limiter.find(str(process))

    return find


@pytest.fixture
def service(tmp_path):
    (folder := tmp_path / "unified" / "yurt.service").mkdir(parents=True)
    for name, text in {"controllers": "cpu memory", "type": "domain", "procs": str(os.getpid())}.items():
        (folder / f"cgroup.{name}").write_text(text)
    return folder


UNIFIED = [("/", "unified", "cgroup2 cgroup2 rw")]


def test_version_1_has_a_folder_for_each_controller(find, tmp_path):
    for folder in ("memory/agent", "cpu"):
        (tmp_path / folder).mkdir(parents=True)
    mounts = [("/", "memory", "cgroup cgroup rw,memory"), ("/box", "cpu", "cgroup cgroup rw,cpu,cpuacct"), *UNIFIED]
    made = find("2:memory:/agent\n1:cpu,cpuacct:/box\n0::/\n", mounts).cgroups_for("t", **SIZE)
    assert made[f"{tmp_path}/cpu/yurt-task-t"] == {"cpu.shares": 2048}
    assert made[f"{tmp_path}/memory/agent/yurt-task-t"]["memory.limit_in_bytes"] == 2 * 2**20


def test_in_version_2_the_agent_steps_aside_so_that_its_cgroup_can_be_divided(find, service):
    limiter = find("0::/yurt.service\n", UNIFIED)
    [(folder, settings)] = limiter.cgroups_for("t", **SIZE).items()
    cgroups.make(folder, settings)
    for controller in cgroups.CONTROLLERS:
        cgroups.apply({folder: settings}, controller)
    assert (service / "yurt-agent/cgroup.procs").read_text() == str(os.getpid())
    assert (service / "cgroup.subtree_control").read_text() == "+cpu +memory"
    written = {each.name: int(each.read_text()) for each in (service / "yurt-task-t").iterdir()}
    assert written == {"memory.max": 2 * 2**20, "memory.low": 2**20, "cpu.weight": 200}
    assert find("0::/yurt.service/yurt-agent\n", UNIFIED) == limiter


@pytest.mark.parametrize(("count", "ran_out"), [(0, False), (1, True)])
def test_version_2_counts_kills_for_memory(service, count, ran_out):
    (service / "memory.events").write_text(f"max 9\noom 1\noom_kill {count}\noom_group_kill 0\n")
    assert cgroups.ran_out_of_memory([str(service)]) == ran_out


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("cgroup.procs", "1", "memory and cpu limits are not enforced: the agent shares its cgroup"),
        ("cgroup.controllers", "memory", "cpu limits are not enforced: the agent's cgroup"),
    ],
)
def test_what_cannot_be_limited_is_explained(find, service, name, text, words):
    (service / name).write_text(text)
    assert find("0::/yurt.service\n", UNIFIED).shortfall.startswith(words)


def test_a_machine_may_have_no_cgroups(find):
    limiter = find("", [])
    assert "no cgroup file system" in limiter.shortfall and not limiter.cgroups_for("t", **SIZE)


def test_the_agents_own_children_are_no_strangers_in_its_cgroup(find, service):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        (service / "cgroup.procs").write_text(f"{os.getpid()}\n{child.pid}\n")
        assert not find("0::/yurt.service\n", UNIFIED).shortfall
