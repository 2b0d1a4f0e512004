"""Usage: add_licences.py WHEEL

Adds the terms of the libraries that a wheel carries, from their Debian packages.
"""

import base64
import hashlib
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

# These are static libraries or only headers, so no file in the wheel shows them.
COMPILED_IN = "libbsd-dev", "libnanopb-dev", "libssl-dev", "libxxhash-dev"
# Debian's copyright files refer to the long licences, and do not repeat them.
COMMON_LICENCE = re.compile(rb"/usr/share/common-licenses/[\w.-]*\w")
PREFACE = """\
This wheel carries code from the Debian source packages below. Each one's terms are in
NAME.copyright, and the licences that those name are in common-licenses. The source of each is
Debian's, unchanged: `apt-get source NAME=VERSION`. The shared libraries are in tensord.libs, where
you may replace them with your own builds.

"""


def package_of(copy: str) -> str:
    """auditwheel's own list lacks the libraries that dpkg knows under /lib, and not /usr/lib."""
    name = re.sub(r"-[0-9a-f]{8}(?=\.so)", "", Path(copy).name)
    found = subprocess.run(["dpkg-query", "--search", f"*/{name}"], capture_output=True, text=True)
    if found.returncode:
        sys.exit(f"{name} is from no Debian package, so its licence is unknown.")
    return found.stdout.partition(":")[0]


def source_of(package: str) -> tuple[str, str]:
    command = "dpkg-query", "--show", "--showformat=${source:Package} ${source:Version}\n", package
    name, version = subprocess.check_output(command, text=True).split()[:2]
    return name, version


def terms_of(packages: list[str]) -> dict[str, bytes]:
    files, versions = {}, {}
    for package in packages:
        name, version = source_of(package)
        versions[name] = version
        text = files[f"{name}.copyright"] = Path(
            "/usr/share/doc", package, "copyright"
        ).read_bytes()
        for path in (Path(found.decode()) for found in COMMON_LICENCE.findall(text)):
            if path.is_file():
                files[f"common-licenses/{path.name}"] = path.read_bytes()
    index = "".join(f"{name}={version}\n" for name, version in sorted(versions.items()))
    return files | {"README": (PREFACE + index).encode()}


def record_of(name: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}\n"


def add_licences(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        entries = {entry.filename: entry for entry in archive.infolist() if not entry.is_dir()}
        files = {name: archive.read(name) for name in entries}
    (record,) = (name for name in files if name.endswith(".dist-info/RECORD"))
    info = record.removesuffix("/RECORD")

    copied = [package_of(name) for name in files if name.startswith("tensord.libs/")]
    for name, text in sorted(terms_of([*COMPILED_IN, *copied]).items()):
        files[f"{info}/licenses/bundled/{name}"] = text

    del files[record]
    files[record] = ("".join(map(record_of, files, files.values())) + f"{record},,\n").encode()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name, entries[record].date_time)
            entry.external_attr = entries.get(name, entries[f"{info}/METADATA"]).external_attr
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    if shutil.which("dpkg-query"):
        add_licences(Path(sys.argv[1]))
    else:
        print("warning: without dpkg, the wheel lacks its libraries' licences", file=sys.stderr)
