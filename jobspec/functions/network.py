"""Functions on IP networks in CIDR notation."""

import re
from collections.abc import Callable
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any

from yurt.jobspec.number import Number
from yurt.jobspec.values import List, describe

_Network = IPv4Network | IPv6Network


def _network(prefix: str) -> _Network:
    if not re.fullmatch(r"[0-9a-fA-F:.]{2,45}/[0-9]{1,3}", prefix):
        raise ValueError(f'{describe(prefix)} is not a network such as "10.0.0.0/16"')
    return ip_network(prefix, strict=False)


def _cidrhost(prefix: str, host: Number) -> str:
    """A negative number counts from the end."""
    network = _network(prefix)
    if host != int(host) or not -network.num_addresses <= host < network.num_addresses:
        raise ValueError(f"{network} has no host number {describe(host)}")
    return str(network[int(host)])


def _cidrnetmask(prefix: str) -> str:
    return str(_network(prefix).netmask)


def _subnet_size(network: _Network, more_bits: int) -> int:
    if not 0 <= more_bits <= network.max_prefixlen - network.prefixlen:
        raise ValueError(f"the prefix of {network} cannot grow by {more_bits} bits")
    return network.num_addresses >> more_bits


def _cidrsubnet(prefix: str, more_bits: int, position: int) -> str:
    network = _network(prefix)
    offset = position * _subnet_size(network, more_bits)
    if not 0 <= offset < network.num_addresses:
        raise ValueError(f"with {more_bits} more bits, {network} has no subnet number {position}")
    return f"{network[offset]}/{network.prefixlen + more_bits}"


def _cidrsubnets(prefix: str, *more_bits: int) -> List:
    """One after another, each at the next multiple of its own size."""
    network, subnets, offset = _network(prefix), List(), 0
    for bits in more_bits:
        size = _subnet_size(network, bits)
        offset += -offset % size
        if not bits or offset >= network.num_addresses:
            raise ValueError(f"{network} has no room for a subnet with {bits} more bits")
        subnets.append(f"{network[offset]}/{network.prefixlen + bits}")
        offset += size
    return subnets


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cidrhost": _cidrhost, "cidrnetmask": _cidrnetmask, "cidrsubnet": _cidrsubnet, "cidrsubnets": _cidrsubnets,
}  # fmt: skip
