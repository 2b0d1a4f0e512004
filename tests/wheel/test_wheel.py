"""Installing the package, and what it must not clash with."""

import base64
import csv
import hashlib
import os
import re
import sys
import zipfile
from pathlib import Path

import pytest
import tensord
from checks import check_readme_example
from harness import ROOT, run

BUILD = ROOT / "build"
CLEAN = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "MAKEFLAGS")}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check_installing(source):
    run(sys.executable, "-m", "venv", "--without-pip", "clean")
    pip = sys.executable, "-m", "pip", "--python=clean/bin/python"
    run(*pip, "install", "--no-compile", source, env=CLEAN, timeout=1200)
    frozen = run(*pip, "freeze", env=CLEAN).stdout.decode()
    assert re.findall(r"^\w+", frozen, re.MULTILINE) == ["numpy", "tensord"]
    check_readme_example("clean/bin/python", env=CLEAN)
    for program in "tensord", "tensorctl":
        printed = run(f"clean/bin/{program}", "--version", env=CLEAN).stdout.decode()
        assert printed.split() == [program, tensord.__version__]


def test_installing_the_wheel():
    (wheel,) = BUILD.glob("wheel/*.whl")
    check_installing(wheel)
    assert "tensord/py.typed" in zipfile.ZipFile(wheel).namelist()


@pytest.mark.large
def test_installing_from_git():
    """It builds the last commit from nothing."""
    check_installing(f"git+{ROOT.as_uri()}")


def test_the_wheel_needs_only_libraries_that_every_linux_has():
    package = Path(tensord.__file__).parent
    everywhere = {"libc.so.6", "libm.so.6", "libresolv.so.2", "libz.so.1"}
    everywhere |= {"libstdc++.so.6", "libgcc_s.so.1"}
    for binary in "_native.abi3.so", "bin/tensord", "bin/tensorctl":
        found = re.findall(r"(\S+) => (\S+)", run("ldd", package / binary).stdout.decode())
        outside = {name for name, path in found if not path.startswith(str(package))}
        assert {"libc.so.6"} <= outside <= everywhere


def test_the_wheel_has_the_terms_of_the_libraries_in_it():
    (wheel,) = BUILD.glob("wheel/*.whl")
    (folder,) = BUILD.glob("wheel/site/*.dist-info/licenses/bundled")
    sources = "openssl libuv1 systemd libgpg-error nanopb xxhash libbsd libzstd snappy"
    for source in sources.split():
        assert f"\n{source}=" in (folder / "README").read_text()
        assert "Copyright" in (folder / f"{source}.copyright").read_text()
    assert "LESSER GENERAL PUBLIC" in (folder / "common-licenses/LGPL-2.1").read_text()

    # pip does not check the record, but stricter installers do.
    with zipfile.ZipFile(wheel) as archive:
        *rows, (record, _, _) = csv.reader((folder.parents[1] / "RECORD").read_text().splitlines())
        assert [row[0] for row in rows] + [record] == archive.namelist()
        for name, digest, size in rows:
            data = archive.read(name)
            assert base64.urlsafe_b64decode(digest[7:] + "=") == hashlib.sha256(data).digest()
            assert int(size) == len(data)


def test_the_extension_exports_one_symbol():
    symbols = run("nm", "--dynamic", "--defined-only", "-j", tensord._native.__file__).stdout
    assert symbols.split() == [b"PyInit__native"]


@pytest.mark.parametrize("order", ["tensord tensorflow", "tensorflow tensord"])
def test_beside_tensorflow(order):
    folders = (
        Path(tensord.__file__).parents[1],
        ROOT / "tests/integration/support",
        ROOT / "tests/python",
    )
    environment = os.environ | {"PYTHONPATH": ":".join(map(str, folders))}
    script = Path(__file__).with_name("beside_tensorflow.py")
    run(BUILD / "tensorflow/bin/python", script, *order.split(), env=environment)
