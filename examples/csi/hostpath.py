"""A small CSI plugin, in which a volume is a folder. It needs root, since it stages and publishes with bind mounts.

    CSI_ENDPOINT=unix:///path/to/csi.sock python hostpath.py FOLDER NODE_ID

Instances that share FOLDER share their volumes, as nodes do with network storage. It prints each call that changes
something. A volume that was created with a `key` among its secrets cannot be attached or deleted without it.
"""

import asyncio
import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.server import Server

from yurt.drivers.csi import protocol

QUIET = re.compile(r"Probe|.*Get.*|List.*")


def features(known, *names):
    return {"capabilities": [{"kind": {"type": known.index(name) + 1}} for name in names]}


def is_mounted(path):
    """`os.path.ismount` misses a bind mount within one file system."""
    return subprocess.run(["findmnt", "--mountpoint", path], capture_output=True, check=False).returncode == 0


def run(*command):
    if (result := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
        raise GRPCError(Status.INTERNAL, result.stderr.strip())


def mount(source, target, *options):
    if not is_mounted(target):
        run("mount", "-o", ",".join(["bind", *options]), source, target)


def unmount(target):
    if is_mounted(target):
        run("umount", target)


def digest(secrets):
    return hashlib.sha256(secrets.get("key", "").encode()).hexdigest()


class HostPath:
    """Each of CSI's methods takes the request, and returns the fields of the response."""

    def __init__(self, root, node_id):
        self.root, self.node_id = root, node_id

    def __mapping__(self):
        def handler(name, method):
            async def handle(stream):
                request = await stream.recv_message()
                if not QUIET.fullmatch(name):
                    print(name, getattr(request, "volume_id", None) or request.name, flush=True)
                await stream.send_message(method.response(**getattr(self, name)(request) or {}))

            return Handler(handle, Cardinality.UNARY_UNARY, method.request, method.response)

        return {method.path: handler(name, method) for name, method in protocol.METHODS.items()}

    def folder(self, volume_id, secrets=None):
        folder = self.root / volume_id
        if not re.fullmatch(r"vol-[\w.-]+", volume_id) or not folder.is_dir():
            raise GRPCError(Status.NOT_FOUND, f'there is no volume "{volume_id}"')
        if secrets is not None and (folder / "key").read_text() != digest(secrets):
            raise GRPCError(Status.PERMISSION_DENIED, "the key is wrong")
        return folder

    # Identity.

    def GetPluginInfo(self, _):
        return {"name": "hostpath.yurt.example", "vendor_version": "1.0"}

    def GetPluginCapabilities(self, _):
        return features(protocol.PLUGIN_FEATURES, "CONTROLLER_SERVICE")

    def Probe(self, _):
        return {"ready": {"value": self.root.is_dir()}}

    # The controller.

    def ControllerGetCapabilities(self, _):
        names = "CREATE_DELETE_VOLUME", "PUBLISH_UNPUBLISH_VOLUME", "LIST_VOLUMES", "LIST_VOLUMES_PUBLISHED_NODES"
        return features(protocol.CONTROLLER_FEATURES, *names)

    def CreateVolume(self, request):
        if request.HasField("volume_content_source") or any(
            each.HasField("block") for each in request.volume_capabilities
        ):
            raise GRPCError(Status.INVALID_ARGUMENT, "a volume here is an empty folder: no block device, and no copy")
        folder = self.root / ("vol-" + re.sub(r"[^\w-]", lambda found: f".{ord(found[0]):x}.", request.name))
        if not folder.exists():
            (folder / "nodes").mkdir(parents=True)
            (folder / "key").write_text(digest(request.secrets))
            (folder / "data").mkdir()
            (folder / "data").chmod(0o777)
        return {"volume": {"volume_id": self.folder(folder.name, request.secrets).name}}

    def DeleteVolume(self, request):
        if (self.root / request.volume_id).exists():
            shutil.rmtree(self.folder(request.volume_id, request.secrets))

    def ValidateVolumeCapabilities(self, request):
        self.folder(request.volume_id)
        if any(each.HasField("block") for each in request.volume_capabilities):
            return {"message": "a folder is not a block device"}
        return {"confirmed": {"volume_capabilities": request.volume_capabilities}}

    def ListVolumes(self, request):
        folders = sorted(each for each in self.root.glob("vol-*") if each.name >= request.starting_token)
        size = request.max_entries or len(folders)
        entries = [
            {
                "volume": {"volume_id": each.name},
                "status": {"published_node_ids": [node.name for node in each.glob("nodes/*")]},
            }
            for each in folders[:size]
        ]
        return {"entries": entries, "next_token": folders[size].name if folders[size:] else ""}

    def ControllerPublishVolume(self, request):
        folder = self.folder(request.volume_id, request.secrets)
        (folder / "nodes" / request.node_id).touch()
        return {"publish_context": {"device": str(folder / "data")}}

    def ControllerUnpublishVolume(self, request):
        (self.folder(request.volume_id, request.secrets) / "nodes" / request.node_id).unlink(missing_ok=True)

    # The node.

    def NodeGetCapabilities(self, _):
        return features(protocol.NODE_FEATURES, "STAGE_UNSTAGE_VOLUME")

    def NodeGetInfo(self, _):
        return {"node_id": self.node_id}

    def NodeStageVolume(self, request):
        if not (self.folder(request.volume_id) / "nodes" / self.node_id).exists():
            raise GRPCError(Status.FAILED_PRECONDITION, "the volume is not attached to this node")
        mount(request.publish_context["device"], request.staging_target_path)

    def NodeUnstageVolume(self, request):
        unmount(request.staging_target_path)

    def NodePublishVolume(self, request):
        if not is_mounted(request.staging_target_path):
            raise GRPCError(Status.FAILED_PRECONDITION, "the volume is not staged")
        Path(request.target_path).mkdir(exist_ok=True)
        flags = [*request.volume_capability.mount.mount_flags, *["ro"] * request.readonly]
        mount(request.staging_target_path, request.target_path, *flags)

    def NodeUnpublishVolume(self, request):
        unmount(request.target_path)
        if Path(request.target_path).exists():
            Path(request.target_path).rmdir()


def main(folder, node_id):
    socket = Path(os.environ["CSI_ENDPOINT"].removeprefix("unix://"))
    socket.unlink(missing_ok=True)
    Path(folder).mkdir(parents=True, exist_ok=True)

    async def serve():
        server = Server([HostPath(Path(folder), node_id)])
        await server.start(path=str(socket))
        await server.wait_closed()

    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(serve())


if __name__ == "__main__":
    main(*sys.argv[1:])
