"""Hatchling build hook: compile csrc/ and put the results in the wheel."""

import __future__

import marshal
import runpy
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

IN_PACKAGE = {"_syscalls.abi3.so": "cdi_hooks/linux", "cdi-cuda-probe": "cdi_hooks/gpu"}


def write_bundle(package: Path, out: Path) -> Path:
    """The file that cdi_hooks/bundle.py reads: all but what only cdi-hookctl uses."""
    modules, codes = {}, b""
    for source in sorted(package.rglob("*.py")):
        relative = source.relative_to(package)
        if relative.parts[0] not in ("ctl", "cdi"):
            name = ".".join([package.name, *relative.with_suffix("").parts])
            # As a flag it has the same effect, without importing __future__ at each start.
            text = source.read_text().replace("from __future__ import annotations", "", 1)
            flags = __future__.annotations.compiler_flag
            code = marshal.dumps(
                compile(text, f"{package.name}/{relative}", "exec", flags, True, 2)
            )
            modules[name.removesuffix(".__init__")] = (str(relative), len(codes), len(code))
            codes += code
    index = marshal.dumps(modules)
    bundle = out / runpy.run_path(str(package / "bundle.py"))["FILE_NAME"]
    bundle.write_bytes(len(index).to_bytes(4, "little") + index + codes)
    return bundle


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
        if not editable:
            bundle = write_bundle(sources / "cdi_hooks", out)
            build_data["force_include"][str(bundle)] = f"cdi_hooks/{bundle.name}"
        build_data["shared_scripts"][str(out / "cdi-hook")] = "cdi-hook"
        build_data["pure_python"] = False
        build_data["tag"] = "cp310-abi3-" + sysconfig.get_platform().replace("-", "_")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
