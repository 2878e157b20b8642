"""A certificate authority for one cluster, and the certificates of its servers, clients and command lines."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from yurt.model.errors import Invalid
from yurt.runtime.files import write_whole

ROLES = ("server", "client", "cli")

_CA_LIFETIME = timedelta(days=3650)
_CLOCK_SKEW = timedelta(hours=1)
_KEY_USES = (
    "digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_agreement",
    "key_cert_sign", "crl_sign", "encipher_only", "decipher_only",
)  # fmt: skip


class _Pair(NamedTuple):
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey


def make_certificates(folder: Path, region: str = "global", hosts: Sequence[str] = (), days: int = 365) -> list[Path]:
    """Makes what the folder lacks, and returns the new files. So a certificate is renewed by deleting it."""
    made = []
    try:
        if not (folder / "ca.pem").exists():
            if any((folder / f"{name}.pem").exists() for name in (*ROLES, "ca-key")):
                raise Invalid(f"{folder} has certificates but no ca.pem; use an empty folder")
            made += _save(folder, "ca", _issue("Yurt CA", _CA_LIFETIME, None, []))
        for role in [each for each in ROLES if not (folder / f"{each}.pem").exists()]:
            names = [f"{role}.{region}.nomad", *([] if role == "cli" else ["localhost", "127.0.0.1", "::1", *hosts])]
            made += _save(folder, role, _issue(names[0], timedelta(days), _load_authority(folder), names))
    except (OSError, ValueError, TypeError) as error:
        raise Invalid(f"cannot make certificates in {folder}: {error}") from error
    return made


def _issue(name: str, lifetime: timedelta, authority: _Pair | None, hosts: Sequence[str]) -> _Pair:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject, signer = (
        x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)]),
        authority.key if authority else key,
    )
    uses = ["digital_signature"] if authority else ["key_cert_sign", "crl_sign"]
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(authority.certificate.subject if authority else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.BasicConstraints(ca=not authority, path_length=None), critical=True)
        .add_extension(x509.KeyUsage(**{each: each in uses for each in _KEY_USES}), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    if authority:
        serves = [] if name.startswith("cli.") else [x509.OID_SERVER_AUTH]
        builder = builder.add_extension(x509.ExtendedKeyUsage([x509.OID_CLIENT_AUTH, *serves]), critical=False)
        builder = builder.add_extension(x509.SubjectAlternativeName(map(_alternative_name, hosts)), critical=False)
    return _Pair(builder.sign(signer, hashes.SHA256()), key)


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _load_authority(folder: Path) -> _Pair:
    key = serialization.load_pem_private_key((folder / "ca-key.pem").read_bytes(), None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise TypeError("ca-key.pem is not an elliptic-curve key")
    return _Pair(x509.load_pem_x509_certificate((folder / "ca.pem").read_bytes()), key)


def _save(folder: Path, name: str, pair: _Pair) -> list[Path]:
    certificate, key, pem = folder / f"{name}.pem", folder / f"{name}-key.pem", serialization.Encoding.PEM
    write_whole(key, pair.key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    certificate.write_bytes(pair.certificate.public_bytes(pem))
    return [certificate, key]
