"""Move from the pod's root folder into the node's, and make passes there until told to stop.

In the node's root, every path and link means what it means to the engines and the hooks.
"""

import importlib
import io
import os
import pkgutil
import signal
import sys
from collections.abc import Callable

import cdi_hooks
from cdi_hooks.ctl.node.readiness import Readiness
from cdi_hooks.errors import BadInput, HookError

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}


def held(path: str) -> str:
    """A name for a file of the pod's that still works in the node's root."""
    folder, name = os.path.split(os.path.abspath(path))
    return f"/proc/self/fd/{os.open(folder, os.O_PATH | os.O_DIRECTORY)}/{name}"


def enter(host: str) -> None:
    if not host or not os.path.exists(f"{host}/proc/self"):
        raise BadInput(f"'{host}' has no /proc", "mount the node's / there, with all its mounts")
    # The node may lack this version, so what would be imported later is imported now.
    for module in pkgutil.walk_packages(cdi_hooks.__path__, f"{cdi_hooks.__name__}."):
        importlib.import_module(module.name)
    for codec in ("ascii", "utf-8-sig"):
        "".encode(codec)
    try:
        os.chroot(host)
    except PermissionError:
        raise HookError(f"cannot enter {host}", "run the pod privileged, as root") from None
    os.chdir("/")
    os.umask(0o022)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)


def repeat(make_pass: Callable[[], list[str]], interval: float, readiness: Readiness) -> int:
    """A pass returns what is left to do. A stop comes between passes, and undoes nothing."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    while True:
        try:
            readiness.report(make_pass())
        except HookError as error:
            readiness.report([str(error)])
        except OSError as error:
            readiness.report([f"{error.filename}: {error.strerror}; check it on the node"])
        if signal.sigtimedwait(_STOP_SIGNALS, interval):
            return 0
