"""The rule that picks a libcuda, as a list of checks with their evidence. No I/O."""

from __future__ import annotations

from cdi_hooks.compat.libcuda import Libcuda
from cdi_hooks.formats.nvidia import Version


class Host:
    """What is known of the host's driver. `source` says where `driver` came from."""

    def __init__(self, driver: Version | None, source: str, cuda: Version | None) -> None:
        self.driver = driver
        self.source = source
        self.cuda = cuda


class Check:
    """`passed` is None when there is no evidence either way, which does not reject compat."""

    def __init__(self, name: str, passed: bool | None, evidence: str) -> None:
        self.name = name
        self.passed = passed
        self.evidence = evidence

    def __str__(self) -> str:
        verdict = {True: "yes", False: "no", None: "unknown"}[self.passed]
        return f"{self.name}? {verdict}: {self.evidence}"


def judge(compat: Libcuda, host: Host) -> list[Check]:
    """Compat wins unless a check fails."""
    loads = _loads(compat)
    if loads.passed is False:
        return [loads]
    if compat.version and host.driver:
        return [
            loads,
            _newer("driver", compat.version, host.driver),
            _admits(compat, compat.version, host.driver),
        ]
    # Jetson and WSL put no driver version in the file's name.
    level = compat.outcome.cuda or (compat.note.cuda if compat.note else None)
    if not (level and host.cuda):
        lacking = "host's driver" if compat.version else "library"
        evidence = f"the version of the {lacking} is not known, and CUDA levels cannot be compared"
        return [loads, Check("compat is newer", False, evidence)]
    checks = [loads, _newer("CUDA", level, host.cuda)]
    if host.driver and compat.note and compat.note.branches is not None:
        checks.append(_listed(compat.note.branches, host.driver))
    return checks


def _loads(compat: Libcuda) -> Check:
    outcome = compat.outcome
    if outcome.cuda:
        return Check("compat loads", True, f"it offers CUDA {outcome.cuda}")
    if outcome.failure:
        return Check("compat loads", False, f"{compat.path} does not load: {outcome.failure}")
    evidence = f"not loaded, since {outcome.untried}; the choice rests on its name and ELF note"
    return Check("compat loads", None, evidence)


def _newer(what: str, compat: Version, host: Version) -> Check:
    relation = "newer" if compat > host else "not newer"
    evidence = f"compat's {what} {compat} is {relation} than the host's {host}"
    return Check("compat is newer", compat > host, evidence)


_ADMITS = "compat admits the host's branch"


def _listed(branches: list[int], host: Version) -> Check:
    listing = ", ".join(map(str, branches[:32])) or "nothing"
    relation = "is" if host.branch in branches else "is not"
    evidence = f"branch {host.branch} {relation} in compat's note, which lists {listing}"
    return Check(_ADMITS, host.branch in branches, evidence)


def _admits(compat: Libcuda, version: Version, host: Version) -> Check:
    if compat.note and compat.note.branches is not None:
        return _listed(compat.note.branches, host)
    # Releases older than the note work across branches, never within one.
    lack = f"a broken note ({compat.note_fault})" if compat.note_fault else "no note of branches"
    relation = "later" if version.branch > host.branch else "not later"
    evidence = (
        f"compat has {lack}, and its branch {version.branch} is {relation} than {host.branch}"
    )
    return Check(_ADMITS, version.branch > host.branch, evidence)
