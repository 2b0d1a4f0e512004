"""Walks the table of requests, and gRPC's methods, as a peer that has prefixes.

A new row or method fails here until it has a place below, and so cannot forget its check.
"""

import re

import pytest
from definitions import collection, constant, scaling
from harness import ROOT
from rpc import (
    CLUSTER,
    EAGER,
    HEALTH,
    POOL,
    REFLECTION,
    STORE,
    WORKER,
    Client,
    Method,
    code_of,
    grpc,
)
from teams import ADMIN, FLAGS, A, Member, write_tokens
from wire import (
    DATA,
    FLOAT32,
    OK,
    PERMISSION_DENIED,
    UINT8,
    blob,
    frame,
    header,
    op,
    request,
    send,
    tensor,
)

ROW = re.compile(r'X\(\w+, +(\w+), +\w+, +"(\w*)", +TD_TO_(READ|WRITE)')
TABLE = (ROOT / "lib/base/requests.h").read_text()
ROWS = {kind: (method, action) for kind, method, action in ROW.findall(TABLE)}

OWN, READABLE, SECRET, ABSENT = "a/own", "shared/readable", "b/secret", "b/absent"
DRAFTS = {OWN: 11, READABLE: 12, SECRET: 13, ABSENT: 14}
HOUR = 3_600_000
BYTE = [{"dtype": UINT8, "shape": [1], "size": 1}]
GRAPH = {"graph_def": collection(constant("c", FLOAT32, float_val=[1])), "outputs": ["c"]}


def named(name):
    return [{"name": name}]


def leased(name):
    return [{"name": name, "lease": 1, "items": [1]}]


def call(**fields):
    return {"function": "Identity", "args": [{"name": "a/input"}], "into": "a/result", **fields}


def mapped(name):
    return {"name": "a/f", **GRAPH, "input_map": [{"key": "c", "value": {"name": name}}]}


# For each kind, the requests that do its row's action to a name.
ACTS = {
    **dict.fromkeys(["stat", "take", "map", "history", "remove", "rollback", "verify"], named),
    **dict.fromkeys(["await_followers", "remove_function", "pop", "remove_queue"], named),
    **dict.fromkeys(["confirm", "requeue", "renew"], leased),
    **dict.fromkeys(
        ["list", "list_functions", "list_queues", "prefixes"], lambda name: [{"prefix": name}]
    ),
    **dict.fromkeys(["stat_draft", "abort_draft"], lambda name: [{"id": DRAFTS[name]}]),
    "fetch": lambda name: [
        {"name": name},
        {"name": name, "version": 1},
        {"name": name, "encoding": 1, "base_version": 1},
        {"name": name, "wait_ms": 1},
    ],
    "watch": lambda name: [{"name": name, "is_prefix": p, "wait_ms": 1} for p in (False, True)],
    "copy": lambda name: [
        {"name": "a/input", "new_name": name},
        {"name": name, "new_name": "a/moved", "is_move": True},
        {"name": name, "device": "CPU:0"},
    ],
    "open_draft": lambda name: [{"name": name, "tensors": BYTE}],
    "reserve": lambda name: [
        {"header": {"name": name, "tensors": BYTE}},
        {
            "header": {"draft": DRAFTS[name], "part": 1, "boxes": [{"tensor": "0"}]},
            "overwrites": True,
        },
    ],
    "follow": lambda name: [{"follower": 1, "prefixes": ["a/", name]}],
    "relay": lambda name: [
        {"fetch": {"name": name}},
        {"fetch": {"name": name}, "is_probe": True},
        {"fetch": {"name": name, "if_version": 1}, "is_for_digest": True},
    ],
    "register_function": lambda name: [{"name": name, "function_def": scaling(2)}],
    "import_graph": lambda name: [{"name": name, **GRAPH}],
    "call": lambda name: [call(into=name)],
}
# The requests that write one name, and read this other one.
ALSO_READS = {
    "copy": lambda name: [{"name": name, "new_name": "a/copy"}],
    "import_graph": lambda name: [mapped(name)],
    "call": lambda name: [call(args=[{"name": name}]), call(function=name)],
}
# The requests that are answered for any peer, and must then tell nothing of others' names.
OPEN = {
    **dict.fromkeys(["unshare", "commit", "cancel", "devices", "status", "list_ops"], {}),
    **dict.fromkeys(["list", "list_functions", "list_queues", "prefixes", "clients"], {}),
    "watch": {"is_prefix": True},
    "authenticate": {"token": A},
    "report": {"followers": [{"life": 1}]},
}
NEEDS_EVERY_NAME = {
    "drop_client": {"id": 1},
    "follow": {"follower": 1},
    "share": {"name": OWN},
    "register_function": {"function_def": scaling(2)},  # It would be named "scale".
}


@pytest.fixture
def daemon(start):
    write_tokens()
    daemon = start(*FLAGS, listen=["127.0.0.1:0", "unix:s"])
    with Member(daemon.address, ADMIN) as admin:
        for name in OWN, READABLE, SECRET, "a/input":
            for _ in range(2):
                admin.ask(send(name, "", tensor(FLOAT32, [], tensor_content=bytes(4)), keep=2))
            admin.do(register_function={"name": name, "function_def": scaling(2)})
            admin.put(name, push={})
        for name, number in DRAFTS.items():
            admin.do(open_draft={"name": name, "tensors": BYTE, "draft": number, "lease_ms": HOUR})
        admin.do(report={"followers": [{"life": 2, "error": f"cannot store {SECRET}"}]})
        before = others(admin)
        yield daemon
        assert others(admin) == before


def others(admin):
    """All that team A must not be able to change."""
    kinds = "list", "list_functions", "list_queues"
    state = [admin.do(**{k: {"prefix": p}}) for k in kinds for p in ("b/", "shared/")]
    return state + [admin.do(stat_draft={"id": DRAFTS[name]}) for name in (READABLE, SECRET)]


def over_frames(daemon, kind, fields):
    with Member(daemon.addresses[1], A) as peer:
        peer.write(request(**{kind: fields}))
        reply = peer.reply()
    return reply.code, str(reply)


def first_answer(client, descriptor, fields):
    method = Method(client.channel, descriptor, client.defaults)
    try:
        reply = method(iter([fields]) if descriptor.client_streaming else fields)
        if not descriptor.server_streaming:
            return OK, str(reply)
        first = next(reply)
        reply.cancel()
        return OK, str(first)
    except grpc.RpcError as error:
        return code_of(error), error.details()


@pytest.fixture(params=["frames", "grpc"])
def walk(request, daemon):
    """Gives the rows that the transport serves, each with a function that makes such a request."""
    methods = POOL.FindServiceByName(STORE).methods_by_name
    with Client(daemon.address, A) as client:
        if request.param == "frames":
            yield {k: lambda fields, k=k: over_frames(daemon, k, fields) for k in ROWS}
        else:
            served = {kind: methods[method] for kind, (method, _) in ROWS.items() if method}
            yield {k: lambda f, m=m: first_answer(client, m, f) for k, m in served.items()}


def test_each_request_has_a_place_here():
    assert ROWS.keys() == {*ACTS, *OPEN, *NEEDS_EVERY_NAME}
    assert len(ROWS) == TABLE.count("  X(")


def check_right(ask, requests, action):
    for to_secret, to_absent in zip(requests(SECRET), requests(ABSENT), strict=True):
        (code, said), (other_code, other_said) = ask(to_secret), ask(to_absent)
        assert code == other_code == PERMISSION_DENIED, (to_secret, said)
        assert said.replace(SECRET, ABSENT).replace("13", "14") == other_said
        assert SECRET not in said or SECRET in str(to_secret)
    for fields in requests(READABLE):
        assert (ask(fields)[0] == PERMISSION_DENIED) == (action == "WRITE"), fields
    for fields in requests(OWN):
        assert ask(fields)[0] != PERMISSION_DENIED, fields


def test_each_request_keeps_to_the_prefixes(walk):
    for kind, ask in walk.items():
        if kind in ACTS:
            check_right(ask, ACTS[kind], ROWS[kind][1])
        if kind in ALSO_READS:
            check_right(ask, ALSO_READS[kind], "READ")
        if kind in OPEN:
            code, said = ask(OPEN[kind])
            assert code != PERMISSION_DENIED and "b/" not in said.replace("job/", ""), (kind, said)
        if kind in NEEDS_EVERY_NAME:
            assert ask(NEEDS_EVERY_NAME[kind])[0] == PERMISSION_DENIED, kind


def test_each_form_of_a_send_keeps_to_them(daemon):
    def forms(name):
        return [
            header(name=name) + op(blob(b"x")),
            send(name, "", blob(b"x")),
            send(name, "", blob(b"x"), manifest=False, is_update=True, names=["t"]),
            header(name=name, tensors=BYTE) + frame(DATA, b"x"),
            header(draft=DRAFTS[name], part=1) + frame(DATA, b"x"),
            send(name, "", blob(b"x"), push={}),
        ]

    def calls(name):
        tensors = {"tensors": [blob(b"x")]}
        return [
            ("Send", {"header": {"name": name}, "op": tensors}),
            ("Upload", {"header": {"name": name, "tensors": BYTE}}),
        ]

    def ask(frames):
        peer.write(frames)
        reply = peer.reply()
        return reply.code, reply.message

    methods = POOL.FindServiceByName(STORE).methods_by_name
    with Member(daemon.address, A) as peer, Client(daemon.address, A) as client:
        check_right(ask, forms, "WRITE")
        check_right(lambda pair: first_answer(client, methods[pair[0]], pair[1]), calls, "WRITE")
        # A bare op is named by its id.
        for frames in op(blob(b"x")), header(keep=2) + op(blob(b"x")):
            peer.ask(frames, PERMISSION_DENIED, 'no right to write "7"')
        assert first_answer(client, methods["SendOp"], {"op_id": 7})[0] == PERMISSION_DENIED


def test_the_other_services_need_every_name(daemon):
    """TensorFlow's contexts share their tensors and their folder of checkpoints."""
    store = {method.name for method in POOL.FindServiceByName(STORE).methods}
    assert store >= {method for method, _ in ROWS.values() if method} | {"SendOp", "Send", "Upload"}
    with Client(daemon.address, A) as client:
        allowed = {
            method.name
            for service in (HEALTH, WORKER, EAGER, REFLECTION, CLUSTER)
            for method in POOL.FindServiceByName(service).methods
            if first_answer(client, method, {})[0] != PERMISSION_DENIED
        }
    assert allowed == {"Check", "Watch", "ServerReflectionInfo"}
