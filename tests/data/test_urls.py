"""The downloader, against servers that these tests start on loopback."""

import asyncio
import os
import time
from dataclasses import replace
from email.utils import formatdate

import pytest

from servers import Web, serving
from sources import DOWNLOAD, Collected, write
from support import dead_address
from vlrepro.data.rows import Rejected
from vlrepro.data.urls import fetch
from vlrepro.data.urls.fetch import opts_out, retry_after
from vlrepro.errors import UserError

pytestmark = pytest.mark.slow
LOCAL = replace(DOWNLOAD, allow_private_hosts=True, timeout_s=5, max_megabytes=1)


@pytest.fixture
def web(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with serving(Web) as server:
        yield server


def table(folder, web, paths):
    urls = [web.address + path if path.startswith("/") else path for path in paths]
    rows = "".join(f"row {number}\t{url}\n" for number, url in enumerate(urls))
    return write(folder, {"urls.tsv": rows}) / "urls.tsv"


def reasons(result, paths):
    """Rows are known by their places, since their URLs are stored without the query's values."""
    lines = (int(row["place"].removeprefix("urls.tsv, line ")) for row in result.rejected)
    return {
        paths[line - 1]: row["reason"] for line, row in zip(lines, result.rejected, strict=True)
    }


def test_bad_urls_cost_only_their_own_rows(tmp_path, web, monkeypatch):
    monkeypatch.setattr(fetch, "_MOST_PAUSE_S", 0.1)
    too_large = "larger than download.max_megabytes"
    with dead_address() as dead:
        bad = {
            "/stall/0": "timed out",
            "/drip/0": "timed out",
            "/flood/0": too_large,
            "/zipped/0": too_large,
            "/ok/0?Content-Length=1000001": too_large,
            "/cut/0": "broken response",
            "/babble/0": "broken response",
            "/html/0": "a web page and not an image",
            "/gone/0": "HTTP 404",
            "/loop/0": "too many redirects",
            "/busy/0": "HTTP 429",
            "/busy/1?Retry-After=86400": "HTTP 429",
            "/ok/0?X-Robots-Tag=noai": "opted out by X-Robots-Tag",
            "/moved/0?Location=file:///a.png": "not an http or https URL",
            "ftp://127.0.0.1/a.png": "not an http or https URL",
            "http://[broken/a.png": "malformed URL",
            "http://": "malformed URL",
            web.address.replace("http", "https") + "/ok/0": "failed TLS check",
            f"{dead}/a.png": "no connection",
        }
        good = ["/ok/1", "/moved/2", "/once/3", "/ok/4?X-Robots-Tag=otherbot:noindex", "/slow/5"]
        source = table(tmp_path, web, paths := [good[0], *bad, *good[1:]])
        result = Collected(source, replace(LOCAL, timeout_s=3))
    assert reasons(result, paths) == bad
    assert list(result.captions) == [1, 2, 3, 4, 5]
    tries = {path: len(web.hits[path]) for path in ("/gone/0", "/busy/0", "/busy/1", "/loop/0")}
    assert tries == {"/gone/0": 1, "/busy/0": 3, "/busy/1": 1, "/loop/0": 11}


def test_retry_after_pauses_the_whole_host(tmp_path, web):
    source = table(tmp_path, web, ["/once/1?Retry-After=2", "/ok/2"])
    result = Collected(source, replace(LOCAL, connections_per_host=1, timeout_s=4))
    (refused, retried), (other,) = web.hits["/once/1"], web.hits["/ok/2"]
    assert min(retried, other) - refused >= 2
    assert list(result.captions) == [1, 2]


def test_a_long_retry_after_is_capped_and_not_ignored(tmp_path, web, monkeypatch):
    monkeypatch.setattr(fetch, "_MOST_PAUSE_S", 1.0)
    source = table(tmp_path, web, ["/busy/1?Retry-After=3600", "/ok/2"])
    assert list(Collected(source, replace(LOCAL, connections_per_host=1)).captions) == [2]
    assert web.hits["/ok/2"][0] - web.hits["/busy/1"][0] >= 1


def test_a_proxys_answer_and_a_long_header_are_accepted(tmp_path, web):
    result = Collected(table(tmp_path, web, ["/changed/1", "/wordy/2"]), LOCAL)
    assert list(result.captions) == [1, 2]


def test_connections_are_limited_and_do_not_change_the_bytes(tmp_path, web):
    source = table(tmp_path, web, [f"/slow/{grey}" for grey in range(24)])
    manifests = []
    for limits in ({"connections": 1}, {"connections_per_host": 3}):
        result = Collected(source, replace(LOCAL, **limits))
        assert web.most_active == max(limits.values())
        assert list(result.captions) == list(range(24))
        manifests.append(result.manifest)
    assert manifests[0] == manifests[1]


def test_a_url_is_sent_as_it_was_written(tmp_path, web):
    Collected(table(tmp_path, web, ["/ok/1?a=b%3A%2Fc&d=é f", "/ok/2", "/ok/3"]), LOCAL)
    assert "/ok/1?a=b%3A%2Fc&d=%C3%A9%20f" in web.requests


def test_a_url_with_several_captions_is_fetched_once(tmp_path, web):
    result = Collected(table(tmp_path, web, ["/ok/1", "/gone/0", "/ok/1", "/gone/0"]), LOCAL)
    assert (result.captions, len(result.rejected)) == ({1: ["row 0", "row 2"]}, 2)
    assert [len(times) for times in web.hits.values()] == [1, 1]


def test_a_second_run_keeps_the_images_and_tries_the_failures_again(tmp_path, web):
    source = table(tmp_path, web, ["/ok/1", "/late/2"])
    with pytest.raises(UserError, match="1 of 2 rows are rejected"):
        Collected(source, LOCAL, tmp_path, max_rejected_share=0)
    web.released.set()
    assert list(Collected(source, LOCAL, tmp_path).captions) == [1, 2]
    assert len(web.hits["/ok/1"]) == 1
    assert Collected(source, LOCAL, tmp_path, background="black").rejected == []
    assert len(web.hits["/ok/1"]) == 2


def test_half_of_a_list_may_be_lost_and_its_secrets_are_stored_nowhere(tmp_path, web, capsys):
    host = web.address.replace("//", "//ann:hunter2@")
    source = table(tmp_path, web, [f"{host}/{path}?sig=hunter2" for path in ("ok/1", "gone/2")])
    for captions in ("auto", "folder_name"):
        result = Collected(source, LOCAL, tmp_path, max_rejected_share=None, captions=captions)
        assert "hunter2" not in str([vars(result), capsys.readouterr()])
    assert web.requests.count("/ok/1?sig=hunter2") == 1  # the second run resumed
    (kept,), (lost,) = result.index, result.rejected
    assert (kept["place"], lost["place"]) == ("urls.tsv, line 1", "urls.tsv, line 2")
    assert lost["image"] == web.address.replace("//", "//***@") + "/gone/2?sig=***"
    with pytest.raises(UserError, match=r"2 of 3 rows .* allows 0\.5 "):
        Collected(
            table(tmp_path, web, ["/ok/1", "/gone/2", "/gone/3"]), LOCAL, max_rejected_share=None
        )


def test_private_addresses_are_refused_however_they_are_spelt(tmp_path, web):
    names = ["127.0.0.1", "localhost", "2130706433", "0x7f.0.0.1", "[::ffff:127.0.0.1]"]
    source = table(tmp_path, web, [f"http://{name}:{web.server_port}/ok/1" for name in names])
    with pytest.raises(UserError, match=r"private address.* download\.allow_private_hosts"):
        Collected(source, DOWNLOAD)
    assert not web.hits


def test_a_redirect_cannot_lead_to_a_private_address(tmp_path, web, monkeypatch):
    with serving(Web) as inner:
        guarded = fetch.public_socket

        def outer_is_public(info):
            with monkeypatch.context() as patch:
                if info[4][1] == web.server_port:
                    patch.setattr(fetch, "is_public", bool)
                return guarded(info)

        monkeypatch.setattr("vlrepro.data.urls.fetch.public_socket", outer_is_public)
        redirect = f"/moved/2?Location={inner.address}/ok/2"
        result = Collected(table(tmp_path, web, ["/ok/1", redirect]), DOWNLOAD)
    assert (reasons(result, ["/ok/1", redirect]), inner.hits) == ({redirect: "private address"}, {})


def test_a_proxy_is_used_but_is_no_way_to_a_private_address(tmp_path, web, monkeypatch):
    monkeypatch.setenv("http_proxy", web.address)
    with dead_address() as dead:
        source = table(tmp_path, web, [f"{dead}/ok/1"])
        with pytest.raises(UserError, match="private address"):
            Collected(source, DOWNLOAD)
        assert not web.hits
        assert list(Collected(source, LOCAL).captions) == [1]


def test_which_addresses_are_public():
    """No connection is made."""
    private = ["10.1.2.3", "192.168.0.9", "169.254.1.1", "100.64.0.1", "0.0.0.0", "224.0.0.9"]
    private += ["::1", "fe80::1", "fd00::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"]
    assert list(filter(fetch.is_public, private)) == []
    assert all(map(fetch.is_public, ["11.0.0.1", "2600::1", "64:ff9b::b00:1"]))


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        (["nofollow, NoImageAI"], True),
        (["otherbot: nofollow, noindex"], False),
        (["otherbot: noindex", "none"], True),
        (["otherbot: nofollow, vlrepro: noai"], True),
        (["max-image-preview: none"], False),
        (["unavailable_after: 25 Jun 2010 15:00:00 PST, noindex"], True),
    ],
)
def test_robots_tags(tags, expected):
    assert opts_out(tags) == expected


def test_retry_after_is_seconds_or_a_date():
    assert retry_after(formatdate(time.time() + 3600, usegmt=True)) == pytest.approx(3600, abs=60)
    assert [retry_after(text) for text in ("7", "soon", "", "-1")] == [7, None, None, None]
    for year in (99999, 10**30):
        assert retry_after(f"Fri, 31 Dec {year} 23:59:59 GMT") is None


def test_a_host_that_never_answers_is_tried_by_one_request_at_a_time():
    async def two_at_once(host):
        async with host.turn(), host.turn():
            return "both"

    host = fetch.Host(2)
    for _ in range(fetch._MOST_SILENCES):
        assert asyncio.run(two_at_once(host)) == "both"
        host.stayed_silent()
    with pytest.raises(Rejected, match="no connection"):
        asyncio.run(two_at_once(host))
    host.answered()
    assert asyncio.run(two_at_once(host)) == "both"
