"""Judge constraints against what the container gets. No I/O."""

from __future__ import annotations

from cdi_hooks.errors import FormatError
from cdi_hooks.flags import TRUE_WORDS
from cdi_hooks.formats import constraints
from cdi_hooks.formats.constraints import Clause
from cdi_hooks.formats.nvidia import BRANDS, Version
from cdi_hooks.gpu.inventory import Gpu

_SUBJECTS = {
    "cuda": "the container's CUDA level",
    "driver": "the host's driver",
    "arch": "the compute capability",
    "brand": "the brand",
}


class Facts:
    def __init__(self, cuda: Version | None, driver: Version | None, gpus: list[Gpu]) -> None:
        self.cuda = cuda
        self.driver = driver
        self.gpus = gpus

    def value(self, key: str, gpu: Gpu | None) -> Version | str | None:
        if key in ("cuda", "driver"):
            return self.cuda if key == "cuda" else self.driver
        if gpu is None or key == "arch":
            return gpu.arch if gpu else None
        return None if gpu.brand is None else BRANDS.get(gpu.brand, "unknown")


def image_requirements(environment: dict[str, str]) -> dict[str, str]:
    if environment.get("NVIDIA_DISABLE_REQUIRE", "").lower() in TRUE_WORDS:
        return {}
    return {
        name: text
        for name, text in environment.items()
        if name.startswith("NVIDIA_REQUIRE_") and not name.startswith("NVIDIA_REQUIRE_JETPACK")
        if text.strip()
    }


def unmet(source: str, text: str, facts: Facts) -> str | None:
    """Why the constraint is not shown to hold for every GPU, or None if it holds."""
    try:
        alternatives = constraints.parse(text)
    except FormatError as error:
        return f"{source} cannot be read: {error}"
    gpus: list[Gpu | None] = [*facts.gpus] or [None]
    for gpu in gpus if alternatives else []:
        # The clause that matters is in the alternative nearest to passing; the first wins a tie.
        missing = min((_missing(clauses, facts, gpu) for clauses in alternatives), key=len)
        if missing:
            clause = missing[0]
            subject, actual = _SUBJECTS[clause.key], facts.value(clause.key, gpu)
            if gpu and clause.key in ("arch", "brand"):
                subject += f" of GPU {gpu.minor}"
            return f"{source} needs {clause}, but {subject} is {actual or 'not known'}"
    return None


def _missing(clauses: list[Clause], facts: Facts, gpu: Gpu | None) -> list[Clause]:
    """Those that fail, then those that cannot be checked."""
    values = [(clause, facts.value(clause.key, gpu)) for clause in clauses]
    failed = [clause for clause, value in values if value is not None and not clause.admits(value)]
    return failed + [clause for clause, value in values if value is None]
