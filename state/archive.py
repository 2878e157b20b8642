"""A snapshot as one file, for operators to save and restore."""

import hashlib
import zlib
from collections.abc import Iterable

from msgspec import DecodeError, msgpack

from yurt.model.errors import Invalid
from yurt.state import codec
from yurt.state.store import State

_MAGIC = b"YURTSNAP"
_HEADER_BYTES = len(_MAGIC) + 4 + 32


def pack(snapshot: Iterable[bytes]) -> bytes:
    body = msgpack.encode([zlib.compress(entry, 1) for entry in snapshot])
    return _MAGIC + codec.FORMAT_VERSION.to_bytes(4) + hashlib.sha256(body).digest() + body


def unpack(archive: bytes) -> State:
    if not archive.startswith(_MAGIC):
        raise Invalid(
            "this is not a snapshot of Yurt" + (" (Nomad's cannot be read)" if archive[:2] == b"\x1f\x8b" else "")
        )
    version, digest, body = (
        int.from_bytes(archive[8:12]),
        archive[12:_HEADER_BYTES],
        memoryview(archive)[_HEADER_BYTES:],
    )
    if hashlib.sha256(body).digest() != digest or not version:
        raise Invalid("the snapshot is damaged: its checksum does not match")
    if version > codec.FORMAT_VERSION:
        raise Invalid(f"the snapshot is in format {version}, from a newer Yurt; this one reads {codec.FORMAT_VERSION}")
    try:
        return codec.load(map(zlib.decompress, msgpack.decode(body, type=list[bytes])))
    except (ValueError, DecodeError, zlib.error) as error:
        raise Invalid(f"the snapshot is damaged: {error}") from error
