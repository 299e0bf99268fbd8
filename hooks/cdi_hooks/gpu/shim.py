"""Run the C shim in csrc/probe.c, the only place where NVIDIA's libraries are loaded."""

from __future__ import annotations

import os

from cdi_hooks.linux.root import Root

_PROGRAM = os.path.join(os.path.dirname(__file__), "cdi-cuda-probe")
_TIMED_OUT = 124
_SIGNALS = {4: "SIGILL", 7: "SIGBUS", 8: "SIGFPE", 11: "SIGSEGV", 31: "it aborted or sent a signal"}
_MAX_REPLY_BYTES = 16 << 10


class Shim:
    """Starts at once, so that other work can go on beside it."""

    def __init__(self, mode: str, milliseconds: int, args: list[str], root: Root | None) -> None:
        self._milliseconds = milliseconds
        self._pid, self._start_failure = 0, ""
        self._reply, write_end = os.pipe()
        streams = [(os.POSIX_SPAWN_DUP2, write_end, 1)]
        if root:
            streams.append((os.POSIX_SPAWN_DUP2, root.fd, 0))
            if not root.namespace.is_current:
                streams.append((os.POSIX_SPAWN_DUP2, root.namespace.fd, 2))
        try:
            command = [_PROGRAM, mode, str(milliseconds), *args]
            self._pid = os.posix_spawn(_PROGRAM, command, {}, file_actions=streams)
        except OSError as error:
            self._start_failure = f"cannot run {_PROGRAM}: {error.strerror}"
        finally:
            os.close(write_end)

    def finish(self) -> tuple[str, str]:
        """Its reply, and how it went wrong if it did. It enforces its time limit, so this ends."""
        with open(self._reply, "rb") as pipe:
            reply = pipe.read(_MAX_REPLY_BYTES).decode("utf-8", "replace")
        if self._start_failure:
            return "", self._start_failure
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        if status == _TIMED_OUT:
            return reply, f"it hangs (no answer in {self._milliseconds / 1000:g} s)"
        if status > 128 or status < 0:
            return reply, f"it crashes ({_SIGNALS.get(status - 128, f'status {status}')})"
        return reply, ""
