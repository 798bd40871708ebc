"""Fetches one URL within limits of time, size, redirects and retries.

A stranger's list of URLs must not reach this machine's own network, nor flood any host.
"""

import asyncio
import ipaddress
import re
import socket
import time
import urllib.request
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from email.utils import mktime_tz, parsedate_tz
from typing import Any, TypeVar
from urllib.parse import quote, urljoin, urlsplit

import aiohttp
from yarl import URL

from vlrepro.data.rows import Rejected
from vlrepro.data.settings import DownloadSettings

_TRANSLATED = [ipaddress.ip_network("64:ff9b::/96"), ipaddress.ip_network("::/96")]

# A host that never relents would otherwise hold up a long list for days.
_MOST_PAUSE_S = 120.0
_MOST_SILENCES = 32

T = TypeVar("T")
_AGENT = "vlrepro"
_HEADERS = {"User-Agent": f"Mozilla/5.0 (compatible; {_AGENT})", "Accept": "image/*,*/*;q=0.5"}
_COMPLETE = {200, 203}  # 203 is from a proxy that changed the image
_REDIRECTS = {301, 302, 303, 307, 308}
_WORTH_RETRYING = {408, 425, 429, 500, 502, 503, 504}
_OPT_OUTS = {"noai", "noimageai", "noindex", "noimageindex", "none"}
_RULES_WITH_VALUES = ("unavailable_after", "max-")
_LONGEST_HEADER = 2**16
_MOST_REDIRECTS = 10
_FIRST_BACKOFF_S = 0.5


# Private addresses


class PrivateAddress(OSError):
    """The refusal of an address. It is an `OSError`, so that a host's others are still tried."""


def is_public(address: str) -> bool:
    """Return whether an IP address is one of the internet at large."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        # These carry an IPv4 address inside.
        if any(ip in network for network in _TRANSLATED):
            ip = ipaddress.IPv4Address(int(ip) % 2**32)
        else:
            ip = ip.ipv4_mapped or ip.sixtofour or ip
    return ip.is_global and not ip.is_multicast


def public_socket(address_info: Any) -> socket.socket:
    """Make a socket for a public address, and refuse any other.

    The check is at connecting, so that no redirect, spelling or changing DNS answer gets round it.
    """
    family, kind, protocol, _, (address, *_) = address_info
    if not is_public(address):
        raise PrivateAddress
    return socket.socket(family, kind, protocol)


def require_public_name(host: str) -> None:
    """Refuse a name with a private address: all that can be checked if a proxy connects."""
    try:
        answers = socket.getaddrinfo(host, None)
    except socket.gaierror:
        return  # behind a proxy, outside names often do not resolve
    if not all(is_public(str(answer[4][0])) for answer in answers):
        raise PrivateAddress


# What a host asks for


def opts_out(robots_tags: Iterable[str]) -> bool:
    """Return whether `X-Robots-Tag` headers forbid the use of an image.

    `otherbot: noindex, nofollow` speaks to that robot alone.
    """
    for tag in robots_tags:
        applies = True
        for rule in tag.lower().split(","):
            agent = re.match(r"\s*([a-z*][\w*-]*)\s*:", rule)
            if agent and agent[1].startswith(_RULES_WITH_VALUES):
                continue
            if agent:
                applies, rule = agent[1] in (_AGENT, "*"), rule[agent.end() :]
            if applies and _OPT_OUTS.intersection(rule.split()):
                return True
    return False


def retry_after(header: str) -> float | None:
    """Return the seconds to wait, from a `Retry-After` header that gives them or a date."""
    if re.fullmatch(r"\s*\d+(\.\d*)?\s*", header):
        return float(header)
    try:
        date = parsedate_tz(header)
        return max(mktime_tz(date) - time.time(), 0) if date else None
    except (ValueError, OverflowError):
        return None


class Host:
    """Keeps manners towards one host: few connections at once, and a pause when it asks."""

    def __init__(self, connections: int) -> None:
        self._slots = asyncio.Semaphore(connections)
        self._paused_until = self._paused_for = 0.0
        self._silences = self._active = self.users = 0

    @property
    def is_forgettable(self) -> bool:
        return not (self.users or self._silences or self._paused_for)

    def pause(self, seconds: float) -> None:
        now = time.monotonic()
        start = max(self._paused_until, now)
        longer = min(now + seconds - start, _MOST_PAUSE_S - self._paused_for)
        if longer > 0:
            self._paused_until, self._paused_for = start + longer, self._paused_for + longer

    def served(self) -> None:
        self._paused_for = 0

    def answered(self) -> None:
        self._silences = 0

    def stayed_silent(self) -> None:
        self._silences += 1

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wait for a free connection and for the end of any pause."""
        self.users += 1
        try:
            async with self._slots:
                while (left := self._paused_until - time.monotonic()) > 0:
                    await asyncio.sleep(left)
                # One request at a time goes on trying a dead host, in case it comes back.
                if self._silences >= _MOST_SILENCES and self._active:
                    raise Rejected("no connection")
                self._active += 1
                try:
                    yield
                finally:
                    self._active -= 1
        finally:
            self.users -= 1


# Fetching


class _Moved(Exception):
    """A redirect."""

    def __init__(self, url: URL) -> None:
        self.url = url


class _Later(Exception):
    """A failure that is worth retrying, after the seconds that the host asked for, if any."""

    def __init__(self, reason: str, asked_s: float | None = None) -> None:
        self.reason, self.asked_s = reason, asked_s


def _parse(address: str, base: URL | None = None) -> URL:
    """Parse an http or https URL, which a redirect may give relative to `base`."""
    try:
        address = urljoin(str(base), address) if base else address
        url, written = URL(address), urlsplit(address)
        # yarl would rewrite escapes, which breaks a URL that is signed over its exact text.
        path, query = (quote(part, "%/:?@!$&'()*+,;=[]") for part in (written.path, written.query))
        url = URL.build(
            scheme=url.scheme,
            authority=url.raw_authority,
            path=path if url.raw_host else "",
            query_string=query,
            encoded=True,
        )
    except ValueError:
        raise Rejected("malformed URL") from None
    if url.scheme not in ("http", "https"):
        raise Rejected("not an http or https URL")
    if not url.raw_host:
        raise Rejected("malformed URL")
    return url


class Fetcher:
    """Fetches URLs concurrently. It must be made and used in one event loop."""

    def __init__(self, settings: DownloadSettings) -> None:
        self._settings = settings
        self._slots = asyncio.Semaphore(settings.connections)
        self._hosts: dict[str, Host] = {}
        self._proxies = urllib.request.getproxies_environment()
        self._direct = self._session(guarded=not settings.allow_private_hosts)
        self._proxied = self._session(guarded=False)

    def _session(self, guarded: bool) -> aiohttp.ClientSession:
        factory = public_socket if guarded else None
        return aiohttp.ClientSession(
            # Most hosts come only once, and their idle connections would use up the descriptors.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2, socket_factory=factory),
            timeout=aiohttp.ClientTimeout(sock_connect=self._settings.timeout_s / 2),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=_HEADERS,
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )

    async def close(self) -> None:
        await self._direct.close()
        await self._proxied.close()

    @asynccontextmanager
    async def _turn(self, name: str) -> AsyncIterator[Host]:
        if name not in self._hosts:
            self._hosts[name] = Host(self._settings.connections_per_host)
        host = self._hosts[name]
        try:
            async with host.turn(), self._slots:
                yield host
        finally:
            if host.is_forgettable:
                self._hosts.pop(name, None)

    async def fetch(self, address: str, use: Callable[[bytes], Awaitable[T]]) -> T:
        """Fetch a URL and return what `use` makes of its body, or raise `Rejected`.

        `use` runs before the connection's slot is freed, so bodies cannot pile up in memory. The
        deadline covers all redirects, retries and backing off, but not waiting for a turn.
        """
        left, redirects, retries = self._settings.timeout_s, 0, 0
        url = _parse(address)
        while True:
            async with self._turn(url.raw_host or "") as host:
                started, wait = time.monotonic(), 0.0
                try:
                    body = await self._attempt(url, host, left)
                except _Moved as moved:
                    url, redirects = moved.url, redirects + 1
                    if redirects > _MOST_REDIRECTS:
                        raise Rejected("too many redirects") from None
                except _Later as later:
                    wait = max(later.asked_s or 0, min(_FIRST_BACKOFF_S * 2**retries, 30))
                    retries += 1
                    host.pause(later.asked_s or 0)
                    if retries > self._settings.retries or wait >= left:
                        raise Rejected(later.reason) from None
                else:
                    host.served()
                    return await use(body)
                left -= time.monotonic() - started + wait
            await asyncio.sleep(wait)

    async def _attempt(self, url: URL, host: Host, seconds: float) -> bytes:
        try:
            async with asyncio.timeout(seconds), await self._get(url) as response:
                host.answered()
                return await self._read(response)
        except aiohttp.ConnectionTimeoutError:
            host.stayed_silent()
            raise Rejected("no connection") from None
        except TimeoutError:
            raise Rejected("timed out") from None
        except aiohttp.ClientSSLError:
            raise Rejected("failed TLS check") from None
        except (aiohttp.ClientConnectorError, PrivateAddress) as error:
            if isinstance(getattr(error, "os_error", error), PrivateAddress):
                raise Rejected("private address") from None
            raise _Later("no connection") from None
        except ValueError:
            raise Rejected("malformed URL") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
            raise _Later("broken response") from None

    async def _get(self, url: URL) -> aiohttp.ClientResponse:
        name, proxy = url.raw_host or "", self._proxies.get(url.scheme)
        if not proxy or urllib.request.proxy_bypass_environment(name, self._proxies):  # type: ignore[attr-defined]
            return await self._direct.get(url, allow_redirects=False)
        if not self._settings.allow_private_hosts:
            await asyncio.to_thread(require_public_name, name)
        proxy = proxy if "://" in proxy else f"http://{proxy}"
        return await self._proxied.get(url, allow_redirects=False, proxy=proxy)

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        status, headers = response.status, response.headers
        if status in _REDIRECTS and "Location" in headers:
            raise _Moved(_parse(headers["Location"], response.url))
        if status in _WORTH_RETRYING:
            raise _Later(f"HTTP {status}", retry_after(headers.get("Retry-After", "")))
        if status not in _COMPLETE:
            raise Rejected(f"HTTP {status}")
        if opts_out(headers.getall("X-Robots-Tag", [])):
            raise Rejected("opted out by X-Robots-Tag")
        most, size, parts = self._settings.max_megabytes * 1e6, 0, []
        if (response.content_length or 0) <= most:
            while size <= most and (part := await response.content.readany()):
                parts.append(part)
                size += len(part)
            if size <= most:
                return b"".join(parts)
        raise Rejected("larger than download.max_megabytes")
