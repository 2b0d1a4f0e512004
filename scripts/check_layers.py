#!/usr/bin/env python3
"""Checks that includes point one way, as docs/architecture.md draws them."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each layer may include those listed for it, and all that they may.
BELOW = {
    "base": [],
    "net": ["base"],
    "protobuf": ["base"],
    "tensor": ["base"],
    "delta": ["tensor"],
    "codec": ["tensor", "protobuf"],
    "format": ["codec"],
    "wire": ["codec"],
    "device": ["format"],
    "store": ["device", "delta"],
    "service": ["store", "wire"],
    "runtime/graph": ["codec"],
    "runtime/executor": ["runtime/graph"],
    "runtime/kernels": ["runtime/executor", "format"],
    "runtime/plugin": ["runtime/executor"],
    "runtime/service": ["service", "runtime/kernels"],
    "daemon": ["runtime/service", "runtime/plugin", "client/lib"],
    "client/lib": ["delta", "net"],
    "client/cli": ["client/lib", "device"],
    "client/python": ["client/lib"],
}

# The layer that each installed header belongs to.
INSTALLED = {
    "status.h": "base",
    "memory.h": "base",
    "view.h": "tensor",
    "tensor.h": "tensor",
    "codec.h": "codec",
    "format.h": "format",
    "store.h": "device",
    "attr.h": "runtime/graph",
    "kernel.h": "runtime/graph",
    "function.h": "runtime/graph",
    "builder.h": "runtime/graph",
    "graph.h": "runtime/graph",
    "plugin.h": "runtime/plugin",
    "tf_abi.h": "runtime/plugin",
    "encoder.h": "client/lib",
    "client.h": "client/lib",
    "client_connection.h": "client/lib",
    "client_functions.h": "client/lib",
    "client_queues.h": "client/lib",
    "client_status.h": "client/lib",
}

# Headers from outside, and the only layers that may include them.
CONFINED = {
    r"uv\.h": ["daemon"],
    r"Python\.h": ["client/python"],
    r"nghttp2/.*": ["wire"],
    r"zstd.*": ["delta"],
    r"sys/socket\.h|netdb\.h": ["net", "daemon", "client/lib"],
    r".*\.pb-c\.h|protobuf-c/.*": ["wire", "service", "runtime/service"],
    r".*\.pb\.h|pb_.*": ["client/lib"],
}


def layer_of(path: str) -> str | None:
    if match := re.search(r"(?:^|include/)tensord/(\w+\.h)$", path):
        return INSTALLED[match[1]]
    return next((name for name in BELOW if path.removeprefix("lib/").startswith(f"{name}/")), None)


def reachable(layer: str) -> set[str]:
    return {layer}.union(*(reachable(lower) for lower in BELOW[layer]))


def may_include(path: Path, header: str) -> bool:
    layer = layer_of(str(path))
    if layer is None:
        return False
    if "include" in path.parts and not re.fullmatch(r"std\w+\.h|tensord/\w+\.h", header):
        return False
    for pattern, layers in CONFINED.items():
        if re.fullmatch(pattern, header):
            return layer in layers
    return layer_of(header) in reachable(layer) | {None}


def faults() -> Iterator[str]:
    for top in "lib", "daemon", "client":
        for path in sorted(Path(top).rglob("*.[ch]")):
            for header in re.findall(r'^#include [<"](.*)[>"]', path.read_text(), re.MULTILINE):
                if not may_include(path, header):
                    yield f"{path}: may not include {header}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
