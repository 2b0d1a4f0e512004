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


def install(stage, *arguments):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("MAKE")}
    run("make", "-C", ROOT, *arguments, f"DESTDIR={stage}", "PREFIX=/opt/td", env=environment)
    return stage / "opt" / "td"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return install(tmp_path_factory.mktemp("stage"), "install")


def needed_by(library):
    return re.findall(r"NEEDED\s+(lib\w+)", run("objdump", "-p", library).stdout.decode())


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


def declared_in(headers):
    text = "".join(path.read_text() for path in headers)
    return set(re.findall(r"^TD_API [^(;]*?(td_\w+)\(", text, re.MULTILINE))


@plain_build_only
def test_each_library_exports_what_its_headers_declare_and_no_more(prefix):
    headers = {path.stem: path for path in (prefix / "include" / "tensord").iterdir()}
    clients = {name for name in headers if name.startswith("client")} | {"encoder"}
    for library, names in [
        ("libtensord-client.so", clients | {"status", "view"}),
        ("libtensord.so", headers.keys() - clients),
    ]:
        exported = run("nm", "-Dj", "--defined-only", prefix / "lib" / library).stdout.decode()
        assert set(exported.split()) == declared_in(headers[name] for name in names)
    needed = needed_by(prefix / "lib" / "libtensord-client.so")
    assert needed == ["libssl", "libcrypto", "libzstd", "libc"]


@plain_build_only
def test_the_headers_compile_alone_and_together(prefix):
    headers = sorted((prefix / "include" / "tensord").iterdir())
    Path("all.h").write_text("".join(f'#include "{path}"\n' for path in headers))
    for path in *headers, "all.h":
        run("cc", "-fsyntax-only", "-std=c99", "-pedantic-errors", "-I", prefix / "include", path)


@plain_build_only
def test_each_struct_that_can_grow_starts_with_its_size(prefix):
    text = "".join(path.read_text() for path in (prefix / "include" / "tensord").glob("*.h"))
    structs = dict(re.findall(r"^typedef struct (td_\w+) \{\n(.*?)^\}", text, re.M | re.S))
    sized = {name for name, body in structs.items() if "struct_size" in body}
    assert {name for name in structs if name.endswith("_options")} < sized
    assert all(structs[name].startswith("  size_t struct_size;") for name in sized)


@plain_build_only
def test_the_client_library_builds_alone_with_only_nanopb(daemon, tmp_path, monkeypatch):
    # These hide the real headers, as on a machine that lacks their packages.
    hidden = "openssl/ssl.h", "zstd.h", "xxhash.h", "uv.h", "jansson.h", "protobuf-c/protobuf-c.h"
    for name in hidden:
        (tmp_path / "absent" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "absent" / name).write_text("#error not installed\n")
    settings = f"CC=cc -I{tmp_path}/absent", "CFLAGS=-O0", f"BUILD={tmp_path}/build"
    prefix = install(tmp_path / "stage", "install-client", "OPENSSL=0", "ZSTD=0", *settings)
    assert needed_by(prefix / "lib" / "libtensord-client.so") == ["libc"]
    assert "ssl" not in (prefix / "lib" / "pkgconfig" / "tensord-client.pc").read_text()
    build(prefix, ROOT / "examples" / "send.c", "tensord-client")
    run("./program", daemon.address)
    assert "without OpenSSL" in run("./program", f"tls:{daemon.address}", status=1).stderr
    monkeypatch.setenv("TENSORD_ENCODING", "compress")
    assert "without libzstd" in run("./program", daemon.address, status=1).stderr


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
