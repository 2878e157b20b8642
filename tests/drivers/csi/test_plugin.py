"""The gRPC client, against a plugin that fails as it is told to."""

import sys

import pytest
from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.server import Server

from yurt.drivers.csi.connection import Connection
from yurt.drivers.csi.protocol import METHODS
from yurt.model.errors import Invalid
from yurt.runtime.errors import Unavailable
from yurt.runtime.units import SECOND

from support import mock, open_lab

pytestmark = pytest.mark.anyio


class Flaky:
    def __init__(self, socket):
        self.socket, self.statuses, self.pauses = socket, [], []

    def __mapping__(self):
        method = METHODS["DeleteVolume"]
        return {method.path: Handler(self._delete, Cardinality.UNARY_UNARY, method.request, method.response)}

    async def _delete(self, stream):
        request = await stream.recv_message()
        if self.statuses:
            raise GRPCError(self.statuses.pop(0), f"cannot log in with {request.secrets['key']}")
        await stream.send_message(METHODS["DeleteVolume"].response())

    async def call(self, *statuses):
        async def sleep(seconds):
            self.pauses.append(seconds)

        self.statuses = list(statuses)
        connection = Connection(self.socket, sleep, attempts=3, timeout_seconds=30, hidden=["hunter2"])
        return await connection.call("DeleteVolume", volume_id="disk", secrets={"key": "hunter2"})


@pytest.fixture
async def plugin(tmp_path, monkeypatch):
    plugin = Flaky(tmp_path / "task/secrets/csi.sock")
    plugin.socket.parent.mkdir(parents=True)
    monkeypatch.chdir(plugin.socket.parent)
    async with Server([plugin]) as server:
        await server.start(path=plugin.socket.name)
        yield plugin


async def test_a_call_is_tried_again_after_longer_and_longer_pauses(plugin):
    await plugin.call(Status.UNAVAILABLE, Status.INTERNAL)
    assert plugin.pauses == [0.25, 0.5]


@pytest.mark.parametrize(
    ("status", "error", "pauses"),
    [(Status.ABORTED, Unavailable, 2), (Status.INTERNAL, Invalid, 2), (Status.INVALID_ARGUMENT, Invalid, 0)],
)
async def test_an_error_says_whether_it_may_pass_and_hides_secrets(plugin, status, error, pauses):
    with pytest.raises(error) as raised:
        await plugin.call(*[status] * 3)
    assert str(raised.value) == f"DeleteVolume failed with {status.name}: cannot log in with [REDACTED]"
    assert len(plugin.pauses) == pauses


async def test_a_link_in_place_of_the_socket_is_not_followed(plugin):
    plugin.socket.symlink_to(plugin.socket.rename(plugin.socket.with_name("elsewhere")))
    with pytest.raises(Unavailable, match="not a socket in the task's own folder"):
        await plugin.call()


async def test_without_the_extra_the_plugin_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "yurt.drivers.csi.connection")
    monkeypatch.setitem(sys.modules, "grpclib", None)
    async with open_lab("a") as lab:
        await lab.submit("service", mock(CSIPluginConfig={"ID": "store", "Type": "node", "HealthTimeout": SECOND}))
        [instance] = lab.state.instances
        assert instance.problem == "its node lacks grpclib, which CSI needs: pip install 'yurt[csi]'"


def test_the_wire_form_has_the_numbers_of_the_specification():
    """The example plugin shares these classes, so it would not notice a wrong one."""
    capability = {"block": {}, "access_mode": {"mode": 5}}
    request = METHODS["NodePublishVolume"].request(
        volume_id="v", target_path="t", volume_capability=capability, readonly=True, secrets={"k": "s"}
    )
    assert request.SerializeToString() == bytes.fromhex("0a0176 220174 2a060a001a020805 3001 3a060a016b120173")
