"""Apply devices' edits to an OCI config as the CDI library does. A second run adds nothing."""

import posixpath
from typing import Any

from cdi_hooks.cdi import nodes
from cdi_hooks.cdi.config import Config
from cdi_hooks.cdi.decode import Fields
from cdi_hooks.cdi.registry import Registry
from cdi_hooks.cdi.requests import Request
from cdi_hooks.cdi.schema import STAGES
from cdi_hooks.errors import FormatError, HookError


def resolve(registry: Registry, request: Request) -> list[Fields]:
    """The edits in order: a spec's own come once, before those of its first device."""
    wanted = request.devices
    if request.driver_of:
        wanted = [f"{request.driver_of}=none"]
        of_kind = [spec for spec in registry.specs if spec.fields["kind"] == request.driver_of]
        if wanted[0] not in registry.devices and of_kind:
            shared = of_kind[-1].fields.get("containerEdits")
            return [shared] if shared else []

    owners: dict[int, Fields] = {}
    for name in wanted:
        if name in registry.conflicts:
            files = " and ".join(registry.conflicts[name])
            raise HookError(f"{name} is defined in {files}", "remove it from all but one")
        if name not in registry.devices:
            known = ", ".join(sorted(registry.devices))
            remedy = f"known devices: {known}" if known else "the spec folders offer no device"
            raise HookError(f"unknown device {name}", remedy)
        for owner in (registry.devices[name].spec.fields, registry.devices[name].fields):
            owners.setdefault(id(owner), owner)
    return [owner["containerEdits"] for owner in owners.values() if "containerEdits" in owner]


def apply(config: Config, edits: list[Fields]) -> None:
    def gathered(key: str) -> list[Any]:
        return [item for edit in edits for item in edit.get(key, [])]

    for variable in gathered("env"):
        _set_variable(config, variable)
    for node in gathered("deviceNodes"):
        _add_node(config, node)
    for device in gathered("netDevices"):
        moved = {device["hostInterfaceName"]: {"name": device["name"]}}
        config.set("linux.netDevices", config.get("linux.netDevices", dict) | moved)
    for mount in gathered("mounts"):
        _add_mount(config, mount)
    for stage in STAGES:
        _add_hooks(config, stage, [hook for hook in gathered("hooks") if hook["hookName"] == stage])
    for edit in edits:
        if "intelRdt" in edit:
            config.set("linux.intelRdt", {k: v for k, v in edit["intelRdt"].items() if v})
    for gid in filter(None, gathered("additionalGids")):
        _append_once(config, "process.user.additionalGids", gid)


def _append_once(config: Config, path: str, item: object) -> None:
    if item not in (items := config.get(path, list)):
        config.set(path, [*items, item])


def _set_variable(config: Config, variable: str) -> None:
    name, env = variable.partition("=")[0], config.get("process.env", list, str)
    replaced = [variable if entry.partition("=")[0] == name else entry for entry in env]
    config.set("process.env", replaced if variable in replaced else [*env, variable])


def _add_node(config: Config, node: Fields) -> None:
    try:
        device = nodes.completed(node)
    except FormatError as error:
        remedy = "load its driver, or generate the spec again"
        raise HookError(f"{node.file}: {node.place}: {error}", remedy) from None
    for key in ("uid", "gid"):
        if owner := config.get(f"process.user.{key}", int):
            device.setdefault(key, owner)
    others = [d for d in config.get("linux.devices", list, dict) if d.get("path") != node["path"]]
    config.set("linux.devices", [*others, device])

    if device["type"] in ("b", "c") and node.get("permissions") != "none":
        rule = {"allow": True, **{key: device[key] for key in ("type", "major", "minor")}}
        rule["access"] = node.get("permissions") or "rwm"
        # The last rule that matches decides, so an equal one further up is not enough.
        rules = [r for r in config.get("linux.resources.devices", list, dict) if r != rule]
        config.set("linux.resources.devices", [*rules, rule])


def _add_mount(config: Config, mount: Fields) -> None:
    added = {"destination": mount["containerPath"], "source": mount["hostPath"]}
    added |= {key: mount[key] for key in ("type", "options") if mount.get(key)}
    mounts = config.get("mounts", list, dict)
    mounts = [*(m for m in mounts if m.get("destination") != added["destination"]), added]
    # A folder must be mounted before what lies in it.
    config.set("mounts", sorted(mounts, key=_depth))


def _depth(mount: dict[str, Any]) -> int:
    return posixpath.normpath(str(mount.get("destination"))).count("/")


def _add_hooks(config: Config, stage: str, hooks: list[Fields]) -> None:
    present = config.get(f"hooks.{stage}", list, dict)
    added = [{k: v for k, v in hook.items() if k != "hookName" and v != []} for hook in hooks]
    if added := [hook for hook in added if hook not in present]:
        config.set(f"hooks.{stage}", present + added)
