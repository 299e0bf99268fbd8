"""The rule that picks a libcuda, as a list of checks with their evidence. No I/O."""

from __future__ import annotations

from cdi_hooks.compat.host import Host
from cdi_hooks.compat.libcuda import Libcuda
from cdi_hooks.compat.probe import Outcome
from cdi_hooks.formats.nvidia import Version
from cdi_hooks.gpu.inventory import Gpu

LOADS, PLATFORM, KNOWN = "compat loads", "compat suits the platform", "the versions are known"
NEWER, BRANCH = "compat is newer", "compat admits the host's branch"
GPUS, INIT = "compat admits the GPUs", "cuInit accepts compat"

_REMEDIES = {
    LOADS: "install the image's cuda-compat package again",
    PLATFORM: "use an image built for this platform, or one that needs no compat",
    KNOWN: "pass --host-driver-version, or on Jetson --host-cuda-version",
    NEWER: "none is needed, since the host's driver offers at least as much",
    BRANCH: "move the host to a branch that compat admits, or use an image with another compat",
    GPUS: "upgrade the host's driver, or use an image built for the host's CUDA level",
    INIT: "upgrade the host's driver, or use an image built for the host's CUDA level",
}
_INIT_ERRORS = {803: "it does not go with the kernel driver", 804: "a GPU does not support it"}


class Check:
    """`passed` is None when there is no evidence either way, which does not reject compat."""

    def __init__(self, name: str, passed: bool | None, evidence: str) -> None:
        self.name = name
        self.passed = passed
        self.evidence = evidence
        self.verdict = {True: "yes", False: "no", None: "unknown"}[passed]
        self.remedy = _REMEDIES[name]

    def __str__(self) -> str:
        return f"{self.name}? {self.verdict}: {self.evidence}"


def first_failure(checks: list[Check]) -> Check | None:
    return next((check for check in checks if check.passed is False), None)


def judge_versions(compat: Libcuda, host: Host) -> list[Check]:
    loads = check_loading(compat)
    if loads.passed is False:
        return [loads]
    if host.is_wsl:
        return [loads, Check(PLATFORM, False, "on WSL only Windows' own libcuda reaches the GPU")]
    if compat.is_for_jetson and host.is_discrete:
        return [loads, Check(PLATFORM, False, f"{compat.path} is for Jetson, and the host is none")]
    if compat.version and host.driver:
        newer = _newer("driver", compat.version, host.driver)
        return [loads, newer, _admits(compat, compat.version, host.driver)]

    # Jetson puts no driver version in the file's name.
    if not (compat.cuda and host.cuda):
        lacking = "host's driver" if compat.version else "library"
        evidence = f"the version of the {lacking} is not known, and CUDA levels cannot be compared"
        return [loads, Check(KNOWN, False, evidence)]
    checks = [loads, _newer("CUDA", compat.cuda, host.cuda)]
    if host.driver and compat.note and compat.note.branches is not None:
        checks.append(_listed(compat.note.branches, host.driver))
    return checks


def check_loading(compat: Libcuda) -> Check:
    outcome = compat.outcome
    if outcome.cuda:
        return Check(LOADS, True, f"it offers CUDA {outcome.cuda}")
    if outcome.failure:
        return Check(LOADS, False, f"{compat.path} does not load: {outcome.failure}")
    evidence = f"not loaded, since {outcome.untried}; the choice rests on its name and ELF note"
    return Check(LOADS, None, evidence)


def check_gpus(brands: list[int] | None, gpus: list[Gpu], problem: str) -> Check:
    if brands is None:
        return Check(GPUS, None, "compat has no note of brands, so the versions decide")
    for gpu in gpus:
        if gpu.brand is not None and gpu.brand not in brands:
            return Check(GPUS, False, f"{gpu} is not in compat's note; cuInit would give error 804")
    unknown = [str(gpu.minor) for gpu in gpus if gpu.brand is None]
    if unknown or not gpus:
        which = f"GPU {', '.join(unknown)}" if gpus else "the GPUs (there is no /dev/nvidiaN)"
        why = f" ({problem})" if problem else ""
        return Check(GPUS, None, f"nothing is known of {which}{why}, so the versions decide")
    return Check(GPUS, True, f"compat's note admits {', '.join(map(str, gpus))}")


def check_init(outcome: Outcome) -> Check:
    """Any other failure may be the sandbox's doing, or one that the host's library shares."""
    if outcome.answer is None:
        return Check(INIT, None, f"cuInit gave no verdict: {outcome.failure or outcome.untried}")
    if outcome.answer in _INIT_ERRORS:
        return Check(INIT, False, f"cuInit gave {outcome.answer}: {_INIT_ERRORS[outcome.answer]}")
    return Check(INIT, outcome.answer == 0 or None, f"cuInit gave {outcome.answer}")


def _newer(what: str, compat: Version, host: Version) -> Check:
    relation = "newer" if compat > host else "not newer"
    evidence = f"compat's {what} {compat} is {relation} than the host's {host}"
    return Check(NEWER, compat > host, evidence)


def _listed(branches: list[int], host: Version) -> Check:
    listing = ", ".join(map(str, branches[:32])) or "nothing"
    relation = "is" if host.branch in branches else "is not"
    evidence = f"branch {host.branch} {relation} in compat's note, which lists {listing}"
    return Check(BRANCH, host.branch in branches, evidence)


def _admits(compat: Libcuda, version: Version, host: Version) -> Check:
    if compat.note and compat.note.branches is not None:
        return _listed(compat.note.branches, host)
    # Releases older than the note work across branches, never within one.
    lack = f"a broken note ({compat.note_fault})" if compat.note_fault else "no note of branches"
    relation = "later" if version.branch > host.branch else "not later"
    evidence = (
        f"compat has {lack}, and its branch {version.branch} is {relation} than {host.branch}"
    )
    return Check(BRANCH, version.branch > host.branch, evidence)
