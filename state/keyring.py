"""The keys that variables are encrypted with. They are in neither the journal nor a snapshot."""

import hashlib
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

import orjson

from yurt.model.errors import Invalid
from yurt.model.variable import Variable
from yurt.runtime.files import make_folder, write_whole
from yurt.state.journal import StorageError

_KEY_BYTES = 32
_NONCE_BYTES = 12
_MOST_NAMED = 10


class Keyring:
    """AES-256-GCM. A variable's namespace and path are authenticated with it, so it cannot be moved to another."""

    def __init__(self, keys: Iterable[bytes] | None = None) -> None:
        """With None, it makes one that lasts as long as the process."""
        self._keys = {_id_of(key): key for key in ([secrets.token_bytes(_KEY_BYTES)] if keys is None else keys)}

    @classmethod
    def in_folder(cls, folder: Path, *, may_make: bool = True) -> Self:
        try:
            if may_make and not any(folder.glob("*.key")):
                make_folder(folder, 0o700)
                key = secrets.token_bytes(_KEY_BYTES)
                write_whole(folder / f"{_id_of(key)}.key", key.hex().encode())
            return cls([_read_key(file) for file in sorted(folder.glob("*.key"))])
        except OSError as error:
            raise StorageError(f"cannot use the keys in {folder}: {error}") from error

    @property
    def ids(self) -> list[str]:
        """The first is the one that seals."""
        return list(self._keys)

    def require(self, sealed: Iterable[Variable]) -> None:
        """Raises `Invalid` unless it can open all that a snapshot holds."""
        if closed := [each for each in sealed if each.key_id not in self._keys]:
            files = ", ".join(sorted({f"{each.key_id}.key" for each in closed}))
            paths = ", ".join(f'"{each.path}"' for each in closed[:_MOST_NAMED])
            more = f" and {len(closed) - _MOST_NAMED} more" if closed[_MOST_NAMED:] else ""
            raise Invalid(
                f"the snapshot holds {paths}{more}, sealed with keys that this server lacks: {files}. Copy them from "
                "server/keys in the data folder where it was saved, and restart the server. To restore it with these "
                "unreadable, pass -force, or force=true."
            )

    def seal(self, namespace: str, path: str, items: Mapping[str, str]) -> Variable:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        if not self._keys:
            raise StorageError(
                "variables need a key, and this server has none: put the same 64 hexadecimal digits in "
                "server/keys/variables.key in every server's data folder, and restart them"
            )
        key_id, nonce = self.ids[0], secrets.token_bytes(_NONCE_BYTES)
        sealed = AESGCM(self._keys[key_id]).encrypt(nonce, orjson.dumps(items), orjson.dumps([namespace, path]))
        return Variable(namespace=namespace, path=path, key_id=key_id, sealed=nonce + sealed)

    def unseal(self, variable: Variable) -> dict[str, str]:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        if (key := self._keys.get(variable.key_id)) is None:
            raise StorageError(
                f'the variable "{variable.path}" needs a key that this server lacks: copy {variable.key_id}.key '
                "from server/keys in the data folder where it was written, and restart"
            )
        nonce, sealed = variable.sealed[:_NONCE_BYTES], variable.sealed[_NONCE_BYTES:]
        try:
            items: dict[str, str] = orjson.loads(AESGCM(key).decrypt(nonce, sealed, orjson.dumps(variable.key)))
        except InvalidTag:
            raise StorageError(f'the variable "{variable.path}" is damaged') from None
        return items


def _id_of(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()[:16]


def _read_key(file: Path) -> bytes:
    try:
        if len(key := bytes.fromhex(file.read_text())) == _KEY_BYTES:
            return key
    except ValueError:
        pass
    raise StorageError(f"{file} is not a key: it must hold {2 * _KEY_BYTES} hexadecimal digits")
