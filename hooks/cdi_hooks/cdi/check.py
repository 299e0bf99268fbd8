"""Everything that is wrong with the specs of a host."""

from collections.abc import Iterator, Sequence

from cdi_hooks.cdi import calls
from cdi_hooks.cdi.finding import Finding
from cdi_hooks.cdi.registry import DEFAULT_FOLDERS, Registry
from cdi_hooks.cdi.spec import Spec
from cdi_hooks.cdi.staleness import stale_parts
from cdi_hooks.compat.host import module_version


def check_folders(folders: Sequence[str] = DEFAULT_FOLDERS) -> list[Finding]:
    return check(Registry(folders))


def check(registry: Registry) -> list[Finding]:
    """In the order of files and lines. Changes nothing, and bad files raise nothing."""
    module = module_version()
    findings = list(registry.findings)
    for spec in registry.specs:
        winners = [registry.devices.get(name) for name in spec.devices()]
        if winners[0] and all(device and device.spec is not spec for device in winners):
            problem = f"it is not in use: {winners[0].spec.file} overrides its devices"
            findings.append(Finding(spec.file, None, "", "warning", problem, "remove one of them"))
        else:
            findings += [*stale_parts(spec, module[0] if module else None), *_bad_calls(spec)]
    return sorted(findings, key=lambda finding: (finding.file, finding.line or 0))


def _bad_calls(spec: Spec) -> Iterator[Finding]:
    for hook in spec.entries("hooks"):
        for call in calls.in_entry(hook):
            if call.is_ours and (objection := calls.objection(call)):
                yield hook.finding("args", "error", objection.cause, objection.remedy)
