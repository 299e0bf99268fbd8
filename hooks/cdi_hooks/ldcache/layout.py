"""Which loaders an image has, and the folders that are built into them."""

from __future__ import annotations

import os

from cdi_hooks.linux.root import Root

_MACHINES = sorted(("x86_64", "aarch64", "i386"), key=lambda name: name != os.uname().machine)
_PLAIN_FOLDERS = ["/lib", "/lib64", "/libx32", "/usr/lib", "/usr/lib64", "/usr/libx32"]


def multiarch_folders(machine: str) -> list[str]:
    return [f"/lib/{machine}-linux-gnu", f"/usr/lib/{machine}-linux-gnu"]


class Layout:
    def __init__(self, root: Root) -> None:
        def holding(suffix: str) -> str | None:
            for machine in _MACHINES:
                if any(root.stat(folder + suffix) for folder in multiarch_folders(machine)):
                    return machine
            return None

        machine = holding("/libc.so.6")
        has_glibc = bool(machine) or any(root.stat(f"{f}/libc.so.6") for f in _PLAIN_FOLDERS)
        if not has_glibc:
            machine = holding("")

        # What the image's ldconfig searches after the conf. Debian's leaves lib64 out.
        self.system_folders = (
            [*multiarch_folders(machine), "/lib", "/usr/lib"] if machine else _PLAIN_FOLDERS
        )
        self.signed_chars = (machine or _MACHINES[0]) != "aarch64"
        self.musl_machines = [m for m in _MACHINES if root.stat(f"/lib/ld-musl-{m}.so.1")]
        self.uses_cache = has_glibc or not self.musl_machines
