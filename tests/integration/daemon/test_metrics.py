"""/metrics and /healthz, read with Python's HTTP client and Prometheus's own parser."""

import socket
import ssl
from pathlib import Path

import pytest
from certificates import make_certificate
from harness import MIB, eventually, http_get
from prometheus_client.parser import text_string_to_metric_families
from wire import NOT_FOUND, Peer, blob, op, request, send


def scrape(address, **options):
    status, headers, text = http_get(address, "/metrics", **options)
    assert (status, headers["Content-Type"][:25]) == (200, "text/plain; version=0.0.4")
    families = list(text_string_to_metric_families(text))
    assert all(family.type != "unknown" and family.documentation for family in families)
    return {
        (sample.name.removeprefix("tensord_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_the_metrics_follow_the_work(start_with_devices):
    daemon = start_with_devices("--shm-limit=8M", "--threads=2")
    messages = [op(blob(b"12345")), send("a", "SHM:0", blob(bytes(MIB))), op(op_id=8)]
    with Peer(daemon.address) as one, Peer(daemon.address) as other:
        for peer, message in zip([one, other, one], messages, strict=True):
            peer.ask(message)
        other.ask(request(fetch={"name": "absent"}), NOT_FOUND)
        with Peer(daemon.address) as quitter:
            quitter.ask(request(devices={}))
        eventually(lambda: one.ask(request(status={})).status.connections == 2)
        metrics = scrape(daemon.address)
        ops = {(o.op, o.code): o.count for o in one.ask(request(status={})).status.ops}
    assert (ops["send", 0], ops["fetch", NOT_FOUND]) == (3, 1)
    assert (
        metrics.items()
        >= {
            ("device_bundles", "CPU:0"): 2,
            ("device_bundle_bytes", "CPU:0"): 5,
            ("device_bundle_bytes", "SHM:0"): MIB,
            ("device_limit_bytes", "SHM:0"): 8 * MIB,
            ("ops_total", "send", "OK"): 3,
            ("ops_total", "fetch", "OK"): 0,
            ("ops_total", "fetch", "NOT_FOUND"): 1,
            ("op_duration_seconds_count", "send"): 3,
            ("op_duration_seconds_bucket", "send", "+Inf"): 3,
            ("connections",): 3,
            ("connections_accepted_total",): 4,
        }.items()
    )
    assert metrics["op_duration_seconds_sum", "send"] > 0
    assert metrics["received_bytes_total",] > sum(map(len, messages))


def test_they_are_under_the_access_rules(start):
    make_certificate("server")
    Path("tokens").write_text("read-only " + "r" * 20)
    daemon = start("--tokens=tokens", "--tls-cert=server.pem", "--tls-key=server.key")
    for path in "/metrics", "/other":
        for headers in (
            {},
            {"Authorization": "Bearer wrong"},
            {"Authorization": "Basic " + "r" * 20},
        ):
            status, answer, _ = http_get(daemon.address, path, headers=headers)
            assert (status, answer["WWW-Authenticate"]) == (401, "Bearer")
    tls = ssl.create_default_context(cafile="ca.pem")
    metrics = scrape(daemon.address, tls=tls, headers={"authorization": "bearer " + "r" * 20})
    assert metrics["connections_dropped_total", "unauthenticated"] == 6


@pytest.mark.parametrize(
    ("data", "status", "ending"),
    [
        (b"GET /healthz?x=1 HTTP/1.0\n\n", 200, b"\r\n\r\nok\n"),
        (b"HEAD /healthz HTTP/1.1\r\n\r\n", 200, b"\r\n\r\n"),
        (b"GET /<b> HTTP/1.1\r\n\r\n", 404, b"/healthz and /readyz\n"),
        (
            b"POST /metrics HTTP/1.1\r\nContent-Length: 1048576\r\n\r\n" + bytes(MIB),
            405,
            b"allowed\n",
        ),
        (b"GET /metrics\r\n", 400, b"no HTTP/1 request\n"),
        (b"GET / HTTP/1.1\r\nA: " + b"a" * MIB, 400, b"8192 bytes\n"),
        (b"GET / HTTP/1.1\r\n", 400, b"cut short\n"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_other_requests(peer, data, status, ending):
    peer.write(data)
    peer.socket.shutdown(socket.SHUT_WR)
    answer = peer.stream.read()
    assert answer.startswith(b"HTTP/1.1 %d " % status)
    assert answer.endswith(ending)


def test_a_request_that_stalls_is_dropped(start):
    with Peer(start("--stall-timeout=100ms").address) as peer:
        peer.write(b"GET /met")
        assert peer.stream.read().startswith(b"HTTP/1.1 408 ")
