"""The kinds of client, behind the same few calls. A failure is Refused, or Lost if in doubt."""

import json
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import rpc
import tensord
import wire
from callers import LINK_ERRORS, LOST, read_answer
from definitions import INT32
from harness import TENSORCTL, TIMEOUT
from model import Sight, number_in, require

CODES = {code.value[0]: code.name for code in rpc.grpc.StatusCode}
# DATA_LOSS is also what a taker gets whose data is cut off. A damaged bundle says "damaged".
DOUBTFUL = "UNKNOWN", "UNAVAILABLE", "CANCELLED", "DATA_LOSS"


class Refused(Exception):
    pass


class Lost(Exception):
    pass


def fail(code, message):
    require("damaged" not in message, message)
    is_lost = code in DOUBTFUL or "the connection was lost" in message
    raise (Lost if is_lost else Refused)(code, message)


def sight_of(info, data=None):
    number = None if data is None else number_in(data)
    return Sight(number, info.version, info.device.split("device:")[-1])


def protos(arrays):
    return [wire.tensor(INT32, each.shape, tensor_content=each.tobytes()) for each in arrays]


class Protocol:
    """What native frames and gRPC share. `ask` takes a field of Request."""

    def fetch(self, name, kind="fetch"):
        reply, data = self.ask(kind, name=name)
        return sight_of(reply.bundle, data)

    def take(self, name):
        return self.fetch(name, "take")

    def map(self, name):
        bundle = self.ask("map", name=name)[0].bundle
        try:
            content = Path(bundle.path).read_bytes()
        except FileNotFoundError:
            raise Lost("it has been replaced since") from None
        pieces = (content[info.offset : info.offset + info.size] for info in bundle.tensors)
        return sight_of(bundle, b"".join(pieces))

    def watch(self, name):
        bundles = self.ask("watch", name=name, wait_ms=50)[0].bundles
        return sight_of(bundles[0])

    def remove(self, name):
        self.ask("remove", name=name)

    def move(self, name, device):
        return self.ask("copy", name=name, device=device)[0].version

    def negate(self, name, device):
        fields = {"function": "negate", "args": [{"name": name}], "into": name, "device": device}
        return self.ask("call", **fields)[0].version


class Frames(Protocol):
    def __init__(self, address):
        is_tls = address.startswith("tls:")
        self.tls = ssl.create_default_context(cafile="ca.pem") if is_tls else None
        self.address, self.peer = address, None

    def close(self):
        if self.peer:
            self.peer.close()
        self.peer = None

    def exchange(self, frames, has_data=False):
        answer = None
        with suppress(*LINK_ERRORS, OSError):
            self.peer = self.peer or wire.Peer(self.address, self.tls)
            self.peer.write(frames)
            answer = read_answer(self.peer, has_data)
        if not answer or answer.code is LOST or answer.reply.closing:
            self.close()
            raise Lost
        if answer.code:
            fail(CODES[answer.code], answer.message)
        return answer.reply, answer.data

    def ask(self, kind, **fields):
        return self.exchange(wire.request(**{kind: fields}), kind in ("fetch", "take"))

    def send(self, name, arrays, device, ttl_ms=0, **terms):
        if ttl_ms or terms:
            manifest = len(arrays[1]) % 2
            frames = wire.send(
                name, device, *protos(arrays), manifest=manifest, ttl_ms=ttl_ms, **terms
            )
        else:
            frames = wire.op(*protos(arrays), op_id=int(name), device=device)
        return self.exchange(frames)[0].version


class Grpc(Protocol):
    def __init__(self, address):
        self.address, self.client = address, None

    def close(self):
        if self.client:
            self.client.channel.close()
        self.client = None

    @contextmanager
    def stub(self):
        authority = "ca.pem" if self.address.startswith("tls:") else None
        self.client = self.client or rpc.Client(self.address, authority=authority)
        try:
            yield self.client.store
        except rpc.grpc.RpcError as error:
            if error.code().name in DOUBTFUL:
                self.close()
            fail(error.code().name, error.details())

    def ask(self, kind, **fields):
        with self.stub() as store:
            result = getattr(store, kind.title())(fields)
            if kind == "watch":
                reply = next(result)
                result.cancel()
                return reply, b""
            if kind in ("fetch", "take", "map"):
                bundle, data = rpc.collect(result)
                return wire.Reply(bundle=bundle), data
            return result, b""

    def send(self, name, arrays, device, **terms):
        header = {"name": name, "device": device, **terms}
        with self.stub() as store:
            if len(arrays[1]) % 2:
                return store.Send({"header": header, "op": {"tensors": protos(arrays)}}).version
            header["tensors"] = [
                {"dtype": INT32, "shape": a.shape, "size": a.nbytes} for a in arrays
            ]
            parts = [{"header": header}, *({"data": each.tobytes()} for each in arrays)]
            return store.Upload(iter(parts)).version


def bundle_sight(bundle):
    return sight_of(bundle, b"".join(bundle.numpy().values()))


class Package:
    """The Python package, and so the C library, which connects again by itself."""

    def __init__(self, address):
        trust = {"tls_ca": "ca.pem"} if address.startswith("tls:") else {}
        self.store = tensord.connect(address, timeout=TIMEOUT, wait_for_daemon=True, **trust)

    def close(self):
        self.store.close()

    def attempt(self, call, *arguments, **options):
        try:
            return call(*arguments, **options)
        except tensord.Error as error:
            fail(error.code, str(error))

    def send(self, name, arrays, device, ttl_ms=0, **terms):
        ttl = ttl_ms / 1000 or None
        return self.attempt(self.store.send, name, arrays, device=device, ttl=ttl, **terms)

    def fetch(self, name):
        return bundle_sight(self.attempt(self.store.fetch, name, mode="copy"))

    def map(self, name):
        if self.attempt(self.store.stat, name).device[-5:] == "GPU:0":
            raise Refused("FAILED_PRECONDITION", "this process has no driver")
        try:
            return bundle_sight(self.attempt(self.store.fetch, name, mode="in_place"))
        except Refused as refusal:
            if "GPU memory is shared only" in refusal.args[1]:
                raise Lost("it has moved to the GPU since") from None
            raise

    def take(self, name):
        return bundle_sight(self.attempt(self.store.take, name))

    def watch(self, name):
        return sight_of(self.attempt(next, self.store.changes(name, wait=0.05)))

    def remove(self, name):
        self.attempt(self.store.remove, name)

    def move(self, name, device):
        return self.attempt(self.store.move, name, device=device)

    def negate(self, name, device):
        return self.attempt(self.store.call, "negate", name, into=name, device=device)


class Tensorctl:
    def __init__(self, address):
        trust = ["--tls-ca=ca.pem"] if address.startswith("tls:") else []
        self.command = TENSORCTL, f"--server={address}", *trust, "--json"
        self.stem = f"tensorctl-{threading.get_ident()}"

    def close(self):
        pass

    def run(self, *arguments):
        result = subprocess.run([*self.command, *arguments], capture_output=True, timeout=TIMEOUT)
        if result.returncode:
            complaint = json.loads(result.stderr)
            fail(complaint["code"], complaint["error"])
        return json.loads(result.stdout or "{}")

    def send(self, name, arrays, device, ttl_ms=0, if_absent=False, if_version=0):
        np.savez(self.stem, *arrays)
        terms = {"--if-absent": if_absent, f"--if-version={if_version}": if_version}
        flags = [flag for flag, is_set in (terms | {f"--ttl={ttl_ms}ms": ttl_ms}).items() if is_set]
        reply = self.run("send", f"{self.stem}.npz", f"--name={name}", f"--device={device}", *flags)
        return reply["version"]

    def fetch(self, name, *flags):
        self.run("get", name, "-o", f"{self.stem}.npz", *flags)
        with np.load(f"{self.stem}.npz") as arrays:
            return Sight(number_in(b"".join(arrays.values())))

    def take(self, name):
        return self.fetch(name, "--take")

    map = fetch

    def watch(self, name):
        return Sight(version=self.run("watch", name, "--count=1", "--timeout=2s")["version"])

    def remove(self, name):
        self.run("rm", name)

    def move(self, name, device):
        return self.run("mv", name, f"--device={device}")["version"]

    def negate(self, name, device):
        flags = f"--arg={name}", f"--into={name}", f"--device={device}"
        return self.run("call", "negate", *flags)["version"]
