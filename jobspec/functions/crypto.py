"""Hashes, UUIDs and decryption."""

import hashlib
import uuid
from collections.abc import Callable
from typing import Any

from yurt.jobspec.functions.encoding import from_base64
from yurt.jobspec.limits import TooLarge
from yurt.jobspec.values import describe

MAX_BCRYPT_COST = 14
MAX_RSA_BITS = 8192

_BCRYPT_COST, _LEAST_BCRYPT_COST, _BCRYPT_BYTES = 10, 4, 72
_NAMESPACES = {
    "dns": uuid.NAMESPACE_DNS,
    "url": uuid.NAMESPACE_URL,
    "oid": uuid.NAMESPACE_OID,
    "x500": uuid.NAMESPACE_X500,
}


def _digest(algorithm: str) -> Callable[[str], str]:
    def digest(text: str) -> str:
        return hashlib.new(algorithm, text.encode(), usedforsecurity=False).hexdigest()

    return digest


def _bcrypt(text: str, cost: int = _BCRYPT_COST) -> str:
    import bcrypt

    if cost > MAX_BCRYPT_COST:
        raise TooLarge(f"the cost cannot be more than the limit of {MAX_BCRYPT_COST}")
    if len(text.encode()) > _BCRYPT_BYTES:
        raise ValueError(f"the text cannot be longer than {_BCRYPT_BYTES} bytes")
    salt = bcrypt.gensalt(cost if cost >= _LEAST_BCRYPT_COST else _BCRYPT_COST, prefix=b"2a")
    return bcrypt.hashpw(text.encode(), salt).decode()


def _rsadecrypt(ciphertext: str, key: str) -> str:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import padding, rsa
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    def load(*, is_checked: bool) -> rsa.RSAPrivateKey:
        try:
            private = load_pem_private_key(key.encode(), None, unsafe_skip_rsa_key_validation=not is_checked)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            private = None
        if not isinstance(private, rsa.RSAPrivateKey):
            raise ValueError("the key must be a private RSA key in PEM form, with no password")
        return private

    # Checking a huge key would itself take minutes.
    if load(is_checked=False).key_size > MAX_RSA_BITS:
        raise TooLarge(f"the key cannot be longer than the limit of {MAX_RSA_BITS} bits")
    return load(is_checked=True).decrypt(from_base64(ciphertext), padding.PKCS1v15()).decode()


def _uuidv4() -> str:
    return str(uuid.uuid4())


def _uuidv5(namespace: str, name: str) -> str:
    try:
        space = _NAMESPACES.get(namespace) or uuid.UUID(namespace)
    except ValueError:
        raise ValueError(
            f"the namespace is a UUID or one of {', '.join(_NAMESPACES)}, not {describe(namespace)}"
        ) from None
    return str(uuid.uuid5(space, name))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "bcrypt": _bcrypt,
    "rsadecrypt": _rsadecrypt,
    "uuidv4": _uuidv4,
    "uuidv5": _uuidv5,
    **{algorithm: _digest(algorithm) for algorithm in ("md5", "sha1", "sha256", "sha512")},
}
