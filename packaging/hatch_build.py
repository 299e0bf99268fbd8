"""Hatchling build hook: compile csrc/ and put the results in the wheel."""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

IN_PACKAGE = {"_syscalls.abi3.so": "cdi_hooks/linux", "cdi-cuda-probe": "cdi_hooks/gpu"}


class BuildC(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        out, sources = Path(self.scratch.name), Path(self.root, "hooks")
        editable = version == "editable"

        make = ["make", "-C", f"{self.root}/csrc", f"OUT={out}", f"PYTHON={sys.executable}"]
        if editable:
            # The launcher runs Python without `site`, so no .pth file can point at the sources.
            make.append(f"EDITABLE_SOURCES={sources}")
        subprocess.run(make, check=True)

        for name, package in IN_PACKAGE.items():
            if editable:
                (sources / package / name).unlink(missing_ok=True)
                shutil.copy(out / name, sources / package)
            else:
                build_data["force_include"][str(out / name)] = f"{package}/{name}"
        build_data["shared_scripts"][str(out / "cdi-hook")] = "cdi-hook"
        build_data["pure_python"] = False
        build_data["tag"] = "cp310-abi3-" + sysconfig.get_platform().replace("-", "_")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
