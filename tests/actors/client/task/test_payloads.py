"""Dispatch payloads, when the folder is built again after a restart."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from yurt.actors.client.allocation import folders
from yurt.drivers.contract import Setup
from yurt.drivers.fake.mock import MockDriver
from yurt.runtime.kernel import Runtime

from support import World, job, mock


def test_a_payload_is_written_once_and_never_through_a_link(tmp_path):
    world, folder, outside = World("a"), tmp_path / "alloc", tmp_path / "outside"
    context = SimpleNamespace(
        folder=lambda _: folder, driver=lambda _: MockDriver(Setup(name="mock", runtime=Runtime()))
    )
    world.submit("batch", mock())
    [alloc] = world.allocs()
    parent = job("batch", mock(DispatchPayload={"File": "in/data"}), ParameterizedJob={})
    child = replace(parent, dispatched=True, payload=b"given")
    folders.build(context, replace(alloc, job=child))
    assert (folder / "main/local/in/data").read_bytes() == b"given"

    outside.mkdir()
    (folder / "main/local").rename(folder / "main/old")
    (folder / "main/local").symlink_to(outside)
    with pytest.raises(OSError, match="escapes"):
        folders.build(context, replace(alloc, job=child))
    folders.build(context, replace(world.report(alloc, "running"), job=child))
    assert not list(outside.iterdir())
