"""Keeps a stranger's list of URLs from reaching this machine's own network."""

import ipaddress
import socket
from typing import Any

_TRANSLATED = [ipaddress.ip_network("64:ff9b::/96"), ipaddress.ip_network("::/96")]


class PrivateAddress(OSError):
    """An `OSError`, so that a host's other addresses are still tried."""


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        # These carry an IPv4 address inside.
        if any(ip in network for network in _TRANSLATED):
            ip = ipaddress.IPv4Address(int(ip) % 2**32)
        else:
            ip = ip.ipv4_mapped or ip.sixtofour or ip
    return ip.is_global and not ip.is_multicast


def public_socket(address_info: Any) -> socket.socket:
    """Checked at connecting, so that no redirect, spelling or changing DNS answer gets round it."""
    family, kind, protocol, _, (address, *_) = address_info
    if not is_public(address):
        raise PrivateAddress
    return socket.socket(family, kind, protocol)


def require_public_name(host: str) -> None:
    """A proxy makes the connection itself, so all that can be checked is the name, from here."""
    try:
        answers = socket.getaddrinfo(host, None)
    except socket.gaierror:
        return  # behind a proxy, outside names often do not resolve
    if not all(is_public(str(answer[4][0])) for answer in answers):
        raise PrivateAddress
