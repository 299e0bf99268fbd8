"""Where a spec no longer describes this host."""

import os
from collections.abc import Iterator

from cdi_hooks.cdi import calls, nodes
from cdi_hooks.cdi.decode import Fields
from cdi_hooks.cdi.finding import Finding, first_of_each
from cdi_hooks.cdi.rules import is_bind
from cdi_hooks.cdi.spec import Spec
from cdi_hooks.errors import FormatError
from cdi_hooks.formats.nvidia import Version, first_driver_version, version_in_file_name

_REGENERATE = "generate the spec again"
_DRIVER_LIBRARIES = ("libcuda.so.", "libnvidia-ml.so.")


def stale_parts(spec: Spec, driver: Version | None) -> list[Finding]:
    """`driver` is the loaded NVIDIA module's version. A fault that devices share is told once."""
    found = list(_driver_versions(spec, driver)) if driver else []
    for key, rule in (("mounts", _mount), ("deviceNodes", _device_node), ("hooks", _hook)):
        found += [finding for entry in spec.entries(key) for finding in rule(entry)]
    return first_of_each(found, lambda finding: finding.problem)


def _absence(owner: Fields, key: str, remedy: str) -> Finding | None:
    try:
        os.stat(owner[key])
    except PermissionError:
        return owner.finding(key, "warning", f"you may not look at {owner[key]}", "check as root")
    except OSError:
        what = "is a link to nothing" if os.path.islink(owner[key]) else "does not exist"
        return owner.finding(key, "stale", f"{owner[key]} {what}", remedy)
    return None


def _mount(mount: Fields) -> Iterator[Finding]:
    is_host_file = is_bind(mount) or not mount.get("type")
    # A relative source lies in each container's bundle.
    if not is_host_file or not mount["hostPath"].startswith("/"):
        return
    if absent := _absence(mount, "hostPath", _REGENERATE):
        yield absent


def _device_node(node: Fields) -> Iterator[Finding]:
    key = "hostPath" if node.get("hostPath") else "path"
    try:
        device, host = nodes.completed(node), nodes.observe(node[key])
    except FormatError as error:
        remedy = f"load its driver, or {_REGENERATE}"
        if node.get("type") != "p":  # A FIFO needs nothing of the host.
            yield node.finding(key, "stale", str(error), remedy)
        return
    # Some drivers, nvidia-uvm among them, get another major number at each boot.
    written, actual = (f"{numbers['major']}:{numbers['minor']}" for numbers in (device, host))
    if written != actual:
        yield node.finding("major", "stale", f"{node[key]} is {actual}, not {written}", _REGENERATE)


def _hook(hook: Fields) -> Iterator[Finding]:
    path = hook["path"]
    # At startContainer the path is the container's.
    if hook["hookName"] == "startContainer" or not path.startswith("/"):
        return
    remedy = f"install it, or {_REGENERATE}"
    if any(call.is_ours or not calls.objection(call) for call in calls.in_entry(hook)):
        remedy = "'cdi-hookctl spec adopt --write' points the entry at this installation"
    if absent := _absence(hook, "path", remedy):
        yield absent
    elif not os.path.isfile(path) or not os.stat(path).st_mode & 0o111:
        yield hook.finding("path", "stale", f"{path} is not a program", remedy)


def _driver_versions(spec: Spec, driver: Version) -> Iterator[Finding]:
    claims = []
    for hook in spec.entries("hooks"):
        for call in calls.in_entry(hook):
            claims.append((hook, "args", first_driver_version(call.value("host-driver-version"))))
    for mount in spec.entries("mounts"):
        folder, name = os.path.split(mount["hostPath"])
        # A compat libcuda is meant to be newer than the driver.
        if name.startswith(_DRIVER_LIBRARIES) and "compat" not in folder.split("/")[-2:]:
            claims.append((mount, "hostPath", version_in_file_name(name)))
    for owner, key, version in claims:
        if version and version.numbers != driver.numbers:
            problem = f"the spec is for driver {version}, but {driver} is loaded"
            remedy = f"{_REGENERATE}, or reboot if the new driver is not loaded yet"
            yield owner.finding(key, "stale", problem, remedy)
