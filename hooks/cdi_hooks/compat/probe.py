"""Ask a libcuda for its CUDA level, through the sandboxed shim in csrc/probe.c."""

from __future__ import annotations

import os

from cdi_hooks.formats.nvidia import Version, cuda_level
from cdi_hooks.linux.root import Root

# With the shim's start and end, a library that hangs costs under two seconds.
TIME_LIMIT_MS = 1800
MAX_FILES = 64
# The shim has these loaded already, from the host.
GLIBC_PARTS = ("libc.so.", "libm.so.", "libdl.so.", "libpthread.so.", "librt.so.", "ld-linux")

_SHIM = os.path.join(os.path.dirname(__file__), "cdi-cuda-probe")
_MAX_REPLY_BYTES = 1024
_TIMED_OUT = 124
_SIGNALS = {4: "SIGILL", 7: "SIGBUS", 8: "SIGFPE", 11: "SIGSEGV", 31: "it aborted or sent a signal"}


class Outcome:
    """One of: the library's level, why it does not load, or why it was not tried."""

    def __init__(self, *, cuda: Version | None = None, failure: str = "", untried: str = ""):
        self.cuda = cuda
        self.failure = failure
        self.untried = untried


class Probe:
    """Starts at once, so that probes run side by side. `paths` end with the libcuda."""

    def __init__(self, root: Root, paths: list[str]) -> None:
        self._paths = paths
        self._pid, self._start_failure = 0, ""
        self._reply, write_end = os.pipe()
        streams = [(os.POSIX_SPAWN_DUP2, root.fd, 0), (os.POSIX_SPAWN_DUP2, write_end, 1)]
        if not root.namespace.is_current:
            streams.append((os.POSIX_SPAWN_DUP2, root.namespace.fd, 2))
        try:
            command = [_SHIM, "version", str(TIME_LIMIT_MS), "0", *paths]
            self._pid = os.posix_spawn(_SHIM, command, {}, file_actions=streams)
        except OSError as error:
            self._start_failure = f"cannot run {_SHIM}: {error.strerror}"
        finally:
            os.close(write_end)

    def outcome(self) -> Outcome:
        """The shim enforces the time limit, so this ends."""
        with open(self._reply, "rb") as pipe:
            reply = pipe.read(_MAX_REPLY_BYTES).decode("utf-8", "replace")
        if self._start_failure:
            return Outcome(untried=self._start_failure)
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        return self._interpret(reply, status)

    def _interpret(self, reply: str, status: int) -> Outcome:
        trusted, _, answer = reply.partition("\n")
        if trusted != "confined":
            cause = trusted.removeprefix("unconfined ") or f"the shim ended with status {status}"
            return Outcome(untried=f"there is no sandbox ({cause})")
        if status == _TIMED_OUT:
            return Outcome(failure=f"it hangs (no answer in {TIME_LIMIT_MS / 1000} s)")
        if status > 128:
            return Outcome(failure=f"it crashes ({_SIGNALS.get(status - 128, status - 128)})")

        kind, _, value = answer.removesuffix("\n").partition(" ")
        if kind == "version" and value.isascii() and value.isdigit() and 4 <= len(value) <= 6:
            return Outcome(cuda=cuda_level(int(value)))
        if kind == "error":
            # In the sandbox the files are named by number.
            for index, path in enumerate(self._paths):
                if value.startswith(f"/{index}: "):
                    value = os.path.basename(path) + value[value.index(":") :]
            return Outcome(failure=value[:200])
        return Outcome(failure="it gives no usable answer")
