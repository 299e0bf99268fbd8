"""Find the node's programs, and run them with a time limit."""

import os
import shutil
import subprocess

from cdi_hooks.errors import HookError

_PATIENCE_SECONDS = 30
# Daemons lie here, which a plain user's PATH leaves out.
_SYSTEM_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin")


def find(name: str) -> str | None:
    return shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *_SYSTEM_FOLDERS]))


def output_of(*command: str, remedy: str) -> str:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_PATIENCE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise HookError(f"{command[0]} gave no answer in {_PATIENCE_SECONDS} s", remedy) from None
    except OSError as error:
        raise HookError(f"cannot run {command[0]}: {error.strerror}", remedy) from None
    if done.returncode:
        complaint = " ".join(done.stderr.split())[-500:] or f"exit status {done.returncode}"
        raise HookError(f"{command[0]} failed: {complaint}", remedy)
    return done.stdout
