"""The examples, and what `make install` gives a program outside the checkout."""

import os
import re
import struct
import sys
from pathlib import Path

import pytest
from harness import BUILD, ROOT, SANITIZED, run

plain_build_only = pytest.mark.skipif(SANITIZED, reason="it is about the installed build")


def test_the_c_example(daemon, peer):
    assert b"bias is 0.5, -0.5" in run(BUILD / "examples" / "send", daemon.address).stdout
    assert peer.fetch("layer")[1] == struct.pack("<8f", 1, 2, 3, 4, 5, 6, 0.5, -0.5)


def test_the_python_example_needs_only_the_standard_library(daemon, peer):
    run(sys.executable, "-I", "-S", ROOT / "examples" / "send.py", daemon.address)
    bundle, data = peer.fetch("7")
    assert (bundle.tensors[0].shape, data) == ([2, 3], struct.pack("<6f", 1, 2, 3, 4, 5, 6))


def test_the_demo():
    assert b"The files are the same." in run(ROOT / "examples" / "demo.sh", BUILD).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    stage = tmp_path_factory.mktemp("stage")
    environment = {key: value for key, value in os.environ.items() if not key.startswith("MAKE")}
    run("make", "-C", ROOT, "install", f"DESTDIR={stage}", "PREFIX=/opt/td", env=environment)
    return stage / "opt" / "td"


def build(prefix, source, package, *flags):
    environment = {
        **os.environ,
        "PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig"),
        "PKG_CONFIG_SYSROOT_DIR": str(prefix.parents[1]),
    }
    found = run(
        "pkg-config", "--cflags", "--libs", *flags, package, env=environment
    ).stdout.decode()
    if flags:
        found = found.replace(f"-l{package} ", f"-l:lib{package}.a ")
    run(
        "cc",
        source,
        *found.split(),
        *([] if flags else [f"-Wl,-rpath,{prefix}/lib"]),
        "-o",
        "program",
    )


@plain_build_only
@pytest.mark.parametrize("flags", [[], ["--static"]], ids=["shared", "static"])
def test_programs_build_against_the_installed_libraries(daemon, prefix, flags):
    build(prefix, ROOT / "examples" / "send.c", "tensord-client", *flags)
    run("./program", daemon.address)
    assert b"layer" in run(prefix / "bin" / "tensorctl", "ls", "-s", daemon.address).stdout
    build(prefix, ROOT / "examples" / "embed.c", "tensord", *flags)
    assert b"float32, 24 bytes" in run("./program").stdout


@plain_build_only
def test_the_libraries_export_what_the_headers_declare_and_no_more(prefix):
    declared = set()
    for path in (prefix / "include" / "tensord").iterdir():
        run("cc", "-fsyntax-only", "-std=c99", "-pedantic-errors", "-I", prefix / "include", path)
        declared |= set(re.findall(r"^TD_API [^(]*?(td_\w+)\(", path.read_text(), re.MULTILINE))
    exported = run("nm", "-Dj", "--defined-only", *(prefix / "lib").glob("*.so")).stdout.decode()
    assert {word for word in exported.split() if not word.endswith(":")} == declared
    needed = run("objdump", "-p", prefix / "lib" / "libtensord-client.so").stdout.decode()
    assert re.findall(r"NEEDED\s+(lib\w+)", needed) == ["libssl", "libcrypto", "libc"]


@plain_build_only
def test_the_encoder_needs_no_heap_and_no_sockets(prefix):
    Path("device.c").write_text(
        "#include <tensord/encoder.h>\n"
        "int main(void) { return td_encode_send(0, 0, 0, 0) + td_decode_reply(0, 0, 0, 0); }\n"
    )
    archive = prefix / "lib" / "libtensord-client.a"
    run("cc", "-c", "device.c", "-I", prefix / "include")
    run("ld", "-r", "device.o", archive, "-o", "linked.o")
    wanted = set(run("nm", "-uj", "linked.o").stdout.decode().split())
    assert "pb_write" in wanted
    assert not wanted & {"malloc", "calloc", "realloc", "aligned_alloc", "free", "send", "socket"}
