"""The TLS settings, as contexts for the two ports that an agent listens on and for those that it dials."""

import ssl

from yurt.actors.client.node.uplink import Dialling
from yurt.agent.config.blocks import EtcdBlock, Tls
from yurt.model.errors import Invalid


def for_http(block: Tls) -> ssl.SSLContext | None:
    return _context(block, ssl.PROTOCOL_TLS_SERVER, verifies=block.verify_https_client) if block.http else None


def for_rpc(block: Tls) -> ssl.SSLContext | None:
    """It is always mutual."""
    return _context(block, ssl.PROTOCOL_TLS_SERVER, verifies=True) if block.rpc else None


def agent_names(block: Tls, region: str) -> list[str]:
    """Those that a certificate must bear to use the rpc port. With none, any that the CA has signed will do."""
    return [f"{role}.{region}.nomad" for role in ("client", "server") if block.rpc and block.verify_server_hostname]


def for_dialling(block: Tls, region: str) -> Dialling:
    if not block.rpc:
        return Dialling()
    context = _context(block, ssl.PROTOCOL_TLS_CLIENT, verifies=True)
    context.check_hostname = block.verify_server_hostname
    return Dialling(context, f"server.{region}.nomad")


def for_etcd(block: EtcdBlock) -> ssl.SSLContext | None:
    """Without a CA of its own, it trusts the system's."""
    has_certificates = block.ca_file or block.cert_file or block.key_file
    if not has_certificates and not any(url.startswith("https:") for url in block.endpoints):
        return None
    if has_certificates and not all(url.startswith("https:") for url in block.endpoints):
        raise Invalid("server.etcd has certificates, so its endpoints must begin with https://")
    try:
        context = ssl.create_default_context(cafile=block.ca_file or None)
    except OSError as error:
        raise Invalid(f'server.etcd: cannot use the CA "{block.ca_file}": {error.strerror}') from None
    if block.cert_file or block.key_file:
        _load_certificate(context, block, "server.etcd")
    return context


def _load_certificate(context: ssl.SSLContext, block: Tls | EtcdBlock, name: str) -> None:
    try:
        context.load_cert_chain(block.cert_file, block.key_file, password="")
    except OSError as error:
        raise Invalid(
            f'{name}: cannot use "{block.cert_file}" with the key "{block.key_file}": {error.strerror}'
        ) from None


def _context(block: Tls, protocol: int, *, verifies: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3 if block.tls_min_version == "tls13" else ssl.TLSVersion.TLSv1_2
    for name in ("cert_file", "key_file", *["ca_file"] * verifies):
        if not getattr(block, name):
            raise Invalid(f"the tls block needs {name}; `yurt tls init` makes the files")
    _load_certificate(context, block, "tls")
    if verifies:
        try:
            context.load_verify_locations(block.ca_file)
        except OSError as error:
            raise Invalid(f'tls: cannot use the CA "{block.ca_file}": {error.strerror}') from None
        context.verify_mode = ssl.CERT_REQUIRED
    return context
