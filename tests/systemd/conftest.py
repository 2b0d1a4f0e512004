import contextlib
import shutil

import numpy as np
import pytest

pytest.register_assert_rewrite("guest", "harness")

from certificates import make_certificate  # noqa: E402
from guest import Guest  # noqa: E402
from harness import MIB, ROOT, run  # noqa: E402
from packages import build_against, package  # noqa: E402

INSTALL = """
apt-get -qq update
apt-get -qq install --no-install-recommends tensord libtensord-client0
useradd member --groups tensord
useradd outsider
cp /etc/tensord/tensord.conf original.conf
"""

RESET = """
if [ -e changed ]; then
  systemctl stop tensord.socket
  rm -rf changed /etc/systemd/system/*tensord*.d
  cp original.conf /etc/tensord/tensord.conf
  systemctl daemon-reload
  systemctl start tensord
fi
systemctl reset-failed
systemd-cat echo A test begins.
journalctl --sync
journalctl --lines=1 --show-cursor | sed -n 's/^-- cursor: //p' > cursor
"""


@pytest.fixture(scope="session")
def share(tmp_path_factory):
    """An apt repository, with the other files that the tests use."""
    folder = tmp_path_factory.mktemp("share")
    with contextlib.chdir(folder):
        for name in "tensord", "tensorctl", "libtensord-client0":
            shutil.copy(package(name), ".")
        (folder / "Packages").write_bytes(run("dpkg-scanpackages", ".").stdout)
        client = "libtensord-client0", "libtensord-client-dev"
        source = ROOT / "examples" / "weights.c"
        build_against(client, tmp_path_factory.mktemp("root"), "tensord-client", source, "weights")
        np.save("data.npy", np.arange(2 * MIB, dtype=np.float32))
        matrix = np.arange(64 * 64, dtype=np.float32).reshape(64, 64) % 7
        np.save("matrix.npy", matrix)
        np.save("product.npy", matrix @ matrix)
        make_certificate("first", authority="first-ca")
        make_certificate("second", authority="second-ca")
    folder.chmod(0o755)
    return folder


@pytest.fixture(scope="session")
def installed(tmp_path_factory, share):
    machine = Guest(tmp_path_factory.mktemp("guest"), share)
    try:
        machine.boot()
        machine.run(INSTALL)
        yield machine
    finally:
        machine.cut_power()
        (machine.folder / "root.img").unlink()


@pytest.fixture
def guest(installed):
    """The machine, configured as it was installed. A failed test shows its part of the journal."""
    installed.run(RESET)
    yield installed
    print(installed.run('journalctl --cursor="$(cat cursor)"'))
