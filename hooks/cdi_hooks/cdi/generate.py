"""New specs, with our hooks wired in and the least cdiVersion that their content allows."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from cdi_hooks.cdi import calls, names, nodes, render, rules
from cdi_hooks.cdi.calls import Call
from cdi_hooks.cdi.libraries import Library
from cdi_hooks.cdi.schema import VERSIONS
from cdi_hooks.cdi.spec import parse_valid
from cdi_hooks.errors import BadInput, FormatError
from cdi_hooks.formats.nvidia import version_in_file_name

RESCTRL_KIND = "cdi-hooks.local/resctrl"
_MOUNT_OPTIONS = ["ro", "nosuid", "nodev", "rbind", "rprivate"]
_LIBCUDA = "libcuda.so.1"


def library_edits(libraries: Sequence[Library], launcher: str, *, fuse: bool) -> dict[str, Any]:
    mounts = [
        {"hostPath": lib.host_path, "containerPath": lib.container_path, "options": _MOUNT_OPTIONS}
        for lib in libraries
    ]
    chain = _calls_for(libraries) if libraries else []
    for call in chain:
        if objection := calls.objection(call):
            raise BadInput(objection.cause, objection.remedy)
    return {"mounts": mounts, "hooks": calls.entries("createContainer", launcher, chain, fuse=fuse)}


def node_edits(paths: Sequence[str]) -> dict[str, Any]:
    return {"deviceNodes": [_node(path) for path in dict.fromkeys(map(os.path.abspath, paths))]}


def vendor_spec(
    kind: str, shared: dict[str, Any], devices: Mapping[str, Sequence[str]]
) -> dict[str, Any]:
    """`devices` has each device's nodes. `all` is added, and holds `shared` if it is alone."""
    shared = {key: value for key, value in shared.items() if value}
    if not devices:
        return _spec(kind, {"all": shared}, {})
    every_node = [path for paths in devices.values() for path in paths]
    with_all = {**devices, "all": devices.get("all", every_node)}
    return _spec(kind, {name: node_edits(paths) for name, paths in with_all.items()}, shared)


def resctrl_spec(
    kind: str, classes: Sequence[str], policy: str | None, launcher: str
) -> dict[str, Any]:
    policy_flag = ("--policy", os.path.abspath(policy)) if policy else ()
    devices = {}
    for name in classes:
        chain = [Call("resctrl", ("--class", name, *policy_flag))]
        hooks = [
            entry
            for stage in ("createRuntime", "poststop")
            for entry in calls.entries(stage, launcher, chain, fuse=False)
        ]
        devices[name] = {"hooks": hooks}
    return _spec(kind, devices, {})


def encoded(spec: dict[str, Any], *, is_json: bool) -> bytes:
    """Read back before anyone sees it, so that no invalid spec is handed out."""
    try:
        draft = render.document(spec, is_json=True)
    except UnicodeEncodeError as error:
        line = error.object[: error.end].rpartition("\n")[2].strip()
        raise BadInput(f"a spec cannot hold {line}..., which is not UTF-8", "rename it") from None
    version = rules.least_version(parse_valid("the new spec", draft).fields)
    return render.document({**spec, "cdiVersion": version}, is_json=is_json)


def _spec(kind: str, devices: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    if not names.is_kind(kind):
        raise BadInput(f"'{kind}' is no kind", names.KIND_RULE)
    if names.has_short_part(kind):
        raise BadInput(names.SHORT_KIND, f"lengthen '{kind}'")
    for name in devices:
        if not names.is_device_name(name):
            raise BadInput(f"'{name}' cannot name a CDI device", names.DEVICE_RULE)
    listed = [{"name": name, "containerEdits": edits} for name, edits in devices.items()]
    spec = {"cdiVersion": VERSIONS[-1], "kind": kind, "devices": listed}
    return {**spec, "containerEdits": shared} if shared else spec


def _node(path: str) -> dict[str, str]:
    """No numbers: the engine reads them at each start, and they may change at a boot."""
    real = os.path.realpath(path)
    try:
        nodes.observe(real)
    except FormatError as error:
        raise BadInput(str(error), "name a device node, with its driver loaded") from None
    return {"path": path} if real == path else {"path": path, "hostPath": real}


def _calls_for(libraries: Sequence[Library]) -> list[Call]:
    libcuda = next((library for library in libraries if library.soname == _LIBCUDA), None)
    places = {library.container_path for library in libraries}
    links = {}
    for library in libraries:
        folder, name = os.path.split(library.container_path)
        # Programs open libcuda.so by that name, whether or not the host has the link.
        for alias in sorted(library.aliases | ({"libcuda.so"} if library is libcuda else set())):
            if (link := os.path.join(folder, alias)) not in places:
                links[link] = f"{library.soname or name}::{link}"

    chain = [Call("create-symlinks", _list_flag("link", [*links.values()]))] if links else []
    if libcuda:
        version = version_in_file_name(libcuda.host_path)
        flags = (f"--host-driver-version={version}",) if version else ()
        chain.append(Call("enable-cuda-compat", flags))
    folders = dict.fromkeys(os.path.dirname(library.container_path) for library in libraries)
    chain.append(Call("update-ldcache", _list_flag("folder", [*folders])))
    if libcuda:
        chain += [Call("disable-device-node-modification"), Call("update-application-profile")]
    return chain


def _list_flag(name: str, values: list[str]) -> tuple[str, ...]:
    for value in values:
        if "," in value:
            cause = f"'{value}' holds a comma, at which --{name} would split it"
            raise BadInput(cause, "rename it, or give --container-folder")
    return tuple(f"--{name}={value}" for value in values)
