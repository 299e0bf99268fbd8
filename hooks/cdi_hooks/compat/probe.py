"""Ask a libcuda a question in the sandbox, and distrust the answer."""

from __future__ import annotations

import os

from cdi_hooks.formats.nvidia import Version, cuda_level
from cdi_hooks.gpu.shim import Shim
from cdi_hooks.linux.root import Root

# With the shim's start and end, a library that hangs costs under two seconds.
TIME_LIMIT_MS = 1800
INIT_TIME_LIMIT_MS = 15_000
MAX_FILES = 64


class Outcome:
    """One of: the library's answer, why it gave none, or why it was not asked."""

    def __init__(self, *, answer: int | None = None, failure: str = "", untried: str = "") -> None:
        self.answer = answer
        self.failure = failure
        self.untried = untried

    @property
    def cuda(self) -> Version | None:
        return cuda_level(self.answer) if self.answer else None


class Probe:
    """`paths` end with the libcuda. Given `devices` it calls cuInit, else cuDriverGetVersion."""

    def __init__(self, root: Root, paths: list[str], devices: list[str] | None = None) -> None:
        self._paths = paths
        self._mode = "version" if devices is None else "init"
        limit = TIME_LIMIT_MS if devices is None else INIT_TIME_LIMIT_MS
        devices = (devices or [])[:MAX_FILES]
        self._shim = Shim(self._mode, limit, [str(len(devices)), *devices, *paths], root)

    def outcome(self) -> Outcome:
        reply, fault = self._shim.finish()
        trusted, _, answer = reply.partition("\n")
        if trusted != "confined":
            cause = trusted.removeprefix("unconfined ") or fault or "the shim gave no reply"
            return Outcome(untried=f"there is no sandbox ({cause})")
        if fault:
            return Outcome(failure=fault)

        kind, _, value = answer.removesuffix("\n").partition(" ")
        least_digits = 4 if kind == "version" else 1
        is_number = value.isascii() and value.isdigit() and least_digits <= len(value) <= 6
        if kind == self._mode and is_number:
            return Outcome(answer=int(value))
        if kind == "error":
            # In the sandbox the files are named by number.
            for index, path in enumerate(self._paths):
                if value.startswith(f"/{index}: "):
                    value = os.path.basename(path) + value[value.index(":") :]
            return Outcome(failure=value[:200])
        return Outcome(failure="it gives no usable answer")
