"""Brand and compute capability of the given GPUs: from NVML, else from the model name."""

from __future__ import annotations

import os
import time

from cdi_hooks.container import Container
from cdi_hooks.errors import FormatError, HookError
from cdi_hooks.formats.nvidia import BRANDS, Version, brand_of_model
from cdi_hooks.gpu.shim import Shim
from cdi_hooks.linux.editor import Editor
from cdi_hooks.linux.root import Root
from cdi_hooks.plan import Step

# Found by the host's loader. Never a file that config.json mounts: a pod's author can choose
# those, and NVML runs unconfined.
DEFAULT_NVML = "libnvidia-ml.so.1"

_TIME_LIMIT_MS = 10_000  # NVML wakes every GPU that is not in persistence mode.
_RETRY_SECONDS = 300
_CACHE_FORMAT = 1
_INFORMATION = "/proc/driver/nvidia/gpus"


class Gpu:
    def __init__(self, minor: int, model: str = "", source: str = "") -> None:
        self.minor = minor
        self.model = model
        self.brand = brand_of_model(model)
        self.arch: Version | None = None
        self.source = source

    def __str__(self) -> str:
        brand = "unknown" if self.brand is None else BRANDS.get(self.brand, self.brand)
        facts = [self.model, f"brand {brand}", self.source and f"by {self.source}"]
        return f"GPU {self.minor} ({', '.join(filter(None, facts))})"


class Remember(Step):
    """Saves NVML's answer for later starts; without it they are only slower."""

    def __init__(self, run_folder: str, minor: int, text: str) -> None:
        super().__init__(f"remember NVML's answer about GPU {minor} in {run_folder}/cdi-hooks")
        self._run_folder, self._minor, self._text = run_folder, minor, text

    def apply(self, container: Container) -> None:
        try:
            with Root(self._run_folder) as folder:
                folder.lock()
                Editor(folder).write(f"/cdi-hooks/gpu-{self._minor}", self._text.encode())
        except (OSError, HookError):
            pass


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _names_in(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []


def _run_folder() -> str:
    """/run, or under rootless engines the user's own folder in it."""
    if not os.access("/run", os.W_OK):
        for name in _names_in("/run/user"):
            if os.access(f"/run/user/{name}", os.W_OK):
                return f"/run/user/{name}"
    return "/run"


class Inventory:
    """Each GPU is cached apart, since in a container's cgroup NVML sees only that one's GPUs."""

    def __init__(self, minors: list[int], driver: Version | None, nvml: str) -> None:
        self.steps: list[Step] = []
        self.problem = ""
        run_folder = _run_folder()
        boot = _read("/proc/sys/kernel/random/boot_id").strip()
        self._key = f"{_CACHE_FORMAT} {boot} {driver} {nvml}\n"

        lines = {m: self._cached(run_folder, m) or self._cached("/run", m) for m in minors}
        if not all(lines.values()):
            reply, fault = Shim("nvml", _TIME_LIMIT_MS, [nvml], None).finish()
            for minor in [minor for minor in minors if not lines[minor]]:
                starts = (f"gpu {minor} ", "error ")
                silence = f"error {fault or 'it does not list this GPU'}"
                lines[minor] = next((x for x in reply.split("\n") if x.startswith(starts)), silence)
                self.steps.append(Remember(run_folder, minor, self._key + lines[minor]))
        self.gpus = [self._gpu(minor, line) for minor, line in lines.items()]

    def _cached(self, run_folder: str, minor: int) -> str:
        path = f"{run_folder}/cdi-hooks/gpu-{minor}"
        text = _read(path)
        if not text.startswith(self._key):
            return ""
        line = text.removeprefix(self._key)
        # A failure is kept for a while, so that a hanging NVML does not delay every start.
        if line.startswith("error ") and time.time() - os.stat(path).st_mtime > _RETRY_SECONDS:
            return ""
        return line

    def _gpu(self, minor: int, line: str) -> Gpu:
        fields = line.split(" ", 4)
        if fields[0] != "gpu" or len(fields) < 5 or not fields[2].isdigit():
            self.problem = f"NVML: {line.removeprefix('error ')}"
            model = _model_of(minor)
            return Gpu(minor, model, model and "its model name")
        gpu = Gpu(minor, fields[4], "NVML")
        gpu.brand = int(fields[2]) or gpu.brand
        try:
            gpu.arch = None if fields[3] == "0.0" else Version(fields[3])
        except FormatError:
            pass
        return gpu


def _model_of(minor: int) -> str:
    for address in _names_in(_INFORMATION):
        lines = _read(f"{_INFORMATION}/{address}/information").splitlines()
        facts = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
        if facts.get("Device Minor") == str(minor):
            return facts.get("Model", "")
    return ""
