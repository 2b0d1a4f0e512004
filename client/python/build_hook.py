"""Has make build the extension module and the two programs, for the wheel."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

BUILT = "_native.abi3.so", "bin/tensord", "bin/tensorctl"
# What a make above us may have set, and a wheel must not have.
NOT_INHERITED = "MAKEFLAGS", "MAKELEVEL", "MFLAGS", "SANITIZE", "OPENSSL"


class Hook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            sys.exit("For work on the package, run `make python`, and set PYTHONPATH=build/python.")
        environment = {key: value for key, value in os.environ.items() if key not in NOT_INHERITED}
        # Debian's generator for nanopb needs Debian's Python modules, which pip's isolation hides.
        environment.pop("PYTHONPATH", None)
        command = "make", "python", f"PYTHON={sys.executable}"
        if subprocess.run(command, cwd=self.root, env=environment, check=False).returncode:
            sys.exit("make failed; its own words are above.")

        stripped = Path(self.root, "build", "stripped")
        for name in BUILT:
            (stripped / name).parent.mkdir(parents=True, exist_ok=True)
            source = Path(self.root, "build", "python", "tensord", name)
            subprocess.run(["strip", "-o", stripped / name, source], check=True)
            build_data["force_include"][str(stripped / name)] = f"tensord/{name}"
        build_data["pure_python"] = False
        build_data["tag"] = f"cp311-abi3-{sysconfig.get_platform().replace('-', '_')}"
