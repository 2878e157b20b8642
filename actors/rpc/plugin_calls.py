"""What a server asks of a CSI plugin, through the node on which it runs. Each can be repeated without harm."""

from typing import Generic, TypeVar

from yurt.actors.rpc.requests import NodeRequest
from yurt.model.csi import Claim, CsiVolume, ExternalVolume, ExternalVolumes, Instance

R = TypeVar("R")


class PluginCall(NodeRequest[R], Generic[R], frozen=True):
    instance: Instance


class ListVolumes(PluginCall[ExternalVolumes], frozen=True):
    most: int
    next_token: str


class VolumeCall(PluginCall[R], Generic[R], frozen=True):
    volume: CsiVolume
    secrets: dict[str, str]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.volume.id}>"


class CreateVolume(VolumeCall[ExternalVolume], frozen=True):
    pass


class ValidateVolume(VolumeCall[None], frozen=True):
    pass


class DeleteVolume(VolumeCall[None], frozen=True):
    pass


class Attach(VolumeCall[dict[str, str]], frozen=True):
    """Answered with the publish context."""

    claim: Claim


class Detach(VolumeCall[None], frozen=True):
    claim: Claim


class Publish(VolumeCall[str], frozen=True):
    """Stages it first, if the plugin does that. Answered with its path."""

    claim: Claim


class Unpublish(VolumeCall[None], frozen=True):
    claim: Claim
    stays_staged: bool
