"""What stands in for the host and the folder collector on a simulated node, which has no machine and no folders."""

from yurt.actors.client.context import NodeContext
from yurt.actors.client.node.host import FILE_REQUESTS
from yurt.actors.rpc.requests import (
    CHUNK_BYTES,
    CollectFolder,
    CollectFolders,
    HostStats,
    ListFiles,
    LogChunk,
    LogPosition,
    ReadFile,
    ReadLog,
    SeekLog,
    StatFile,
)
from yurt.drivers.fake.simulated import SimulatedDriver
from yurt.model.errors import NotFound
from yurt.model.wire.decode import Json
from yurt.runtime.actor import Actor
from yurt.runtime.messages import Message


class SimulatedHost(Actor):
    answers = (HostStats, CollectFolder, CollectFolders, *FILE_REQUESTS)

    def __init__(self, context: NodeContext, driver: SimulatedDriver) -> None:
        self._context, self._driver = context, driver

    def receive(self, message: Message) -> object:
        match message:
            case SeekLog(alloc_id, task, stream, offset, from_end):
                size = len(self._driver.output(alloc_id, task, stream))
                return LogPosition(0, max(size - offset, 0) if from_end else min(offset, size))
            case ReadLog(alloc_id, task, stream, LogPosition(_, offset)):
                data = self._driver.output(alloc_id, task, stream)[offset : offset + CHUNK_BYTES]
                return LogChunk(data, LogPosition(0, offset + len(data)))
            case ListFiles() | StatFile() | ReadFile():
                raise NotFound("the allocation is simulated, so it has no files")
            case CollectFolder(alloc_id):
                self._driver.drop_output(alloc_id)
            case HostStats():
                return self._idle()
        return None

    def _idle(self) -> Json:
        memory = self._context.node.resources.memory_mb << 20
        return {
            "Memory": {"Total": memory, "Available": memory, "Used": 0, "Free": memory},
            "CPU": [],
            "CPUTicksConsumed": 0,
            "DiskStats": [],
            "DeviceStats": [],
            "Uptime": 0,
            "Timestamp": self.now_ns(),
        }
