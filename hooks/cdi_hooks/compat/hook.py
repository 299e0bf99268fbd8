"""Observe both libraries, judge them, and plan compat's place on the search path."""

from __future__ import annotations

from cdi_hooks.compat.decide import Host, judge
from cdi_hooks.compat.host import USUAL_DRIVER_FOLDERS, find_host_libcuda, module_version
from cdi_hooks.compat.libcuda import Libcuda, libcuda_files
from cdi_hooks.container import Container
from cdi_hooks.errors import BadInput, FormatError
from cdi_hooks.flags import Flag, Options
from cdi_hooks.formats.nvidia import Version
from cdi_hooks.hook import Hook
from cdi_hooks.ldcache.glibc import search_folders
from cdi_hooks.ldcache.hook import checked_folder
from cdi_hooks.ldcache.loaders import plan_request
from cdi_hooks.ldcache.request import COMPAT, Request
from cdi_hooks.plan import Caution, Note, Step

DEFAULT_FOLDER = "/usr/local/cuda/compat"


def _version_flag(options: Options, name: str, example: str) -> Version | None:
    text = options.text(name)
    try:
        return Version(text) if text else None
    except FormatError as error:
        raise BadInput(f"--{name} '{text}' {error}", f"write it like {example}") from None


class EnableCudaCompat(Hook):
    flags = (
        Flag("host-driver-version", "VERSION", "the host's driver; found out if not given"),
        Flag("host-cuda-version", "VERSION", "the host's CUDA level, for Jetson"),
        Flag("cuda-compat-container-root", "DIR", f"compat's folder (default {DEFAULT_FOLDER})"),
    )
    fails_open = True

    def __init__(self, options: Options) -> None:
        self.driver = _version_flag(options, "host-driver-version", "535.261.03")
        self.cuda = _version_flag(options, "host-cuda-version", "12.2")
        flag = "cuda-compat-container-root"
        self.folder = checked_folder(flag, options.text(flag) or DEFAULT_FOLDER)

    def plan(self, container: Container) -> list[Step]:
        root = container.root()
        if paths := libcuda_files(root, self.folder):
            steps, use_compat = self._choose(container, Libcuda(root, paths[0]))
        else:
            steps, use_compat = [Note(f"keep the host's libcuda: none is in {self.folder}")], False
        return steps + plan_request(root, Request(COMPAT, [self.folder] if use_compat else []))

    def _choose(self, container: Container, compat: Libcuda) -> tuple[list[Step], bool]:
        search = search_folders(container.root()) + USUAL_DRIVER_FOLDERS
        mounted = find_host_libcuda(container, search, self.folder)
        libraries = [compat, mounted] if mounted else [compat]
        for library, probe in [(library, library.start_probe(search)) for library in libraries]:
            if probe:
                library.outcome = probe.outcome()

        host = self._host(mounted)
        checks = judge(compat, host)
        steps: list[Step] = [Note(_describe_host(host, mounted)), *(Note(str(c)) for c in checks)]
        failed = next((check for check in checks if check.passed is False), None)
        if failed is None:
            say = Caution if compat.outcome.untried else Note
            reasons = "; ".join(check.evidence for check in checks)
            return [*steps, say(f"use {compat.path}: {reasons}")], True
        # An older compat is routine; a broken one is worth a warning.
        say = Caution if compat.outcome.failure else Note
        return [*steps, say(f"keep the host's libcuda: {failed.evidence}")], False

    def _host(self, mounted: Libcuda | None) -> Host:
        cuda = self.cuda or (mounted.outcome.cuda if mounted else None)
        if self.driver or self.cuda:
            return Host(self.driver, "--host-driver-version", cuda)
        if module := module_version():
            return Host(*module, cuda)
        return Host(mounted.version if mounted else None, "the driver library's name", cuda)


def _describe_host(host: Host, mounted: Libcuda | None) -> str:
    facts = [f"driver {host.driver}, from {host.source}" if host.driver else "driver unknown"]
    if host.cuda:
        facts.append(f"CUDA {host.cuda}")
    if mounted:
        facts.append(f"library {mounted.path}")
        if mounted.outcome.failure:
            facts.append(f"which does not load: {mounted.outcome.failure}")
    return "host: " + "; ".join(facts)


HOOK = EnableCudaCompat
