"""What each hook imports. Every module here is paid for at every container start."""

import sys

import pytest

from cdi_hooks.commandline import HOOKS
from tests.safety.scene import CALLS, furnish
from tests.support.trees import PROJECT, run

# Beyond what `import os` brings. Any of these may be built into the interpreter.
STANDARD = {"__future__", "_cffi_backend", "_json", "_struct", "_thread", "errno", "struct", "time"}

FRAME = """commandline container errors flags hook log plan report run formats formats.jsontext
    formats.oci linux linux._syscalls linux._syscalls.lib linux.editor linux.namespace linux.root
    linux.syscalls"""
LDCACHE = """formats.elf formats.ldcache formats.ldconf ldcache ldcache.conf ldcache.dropin
    ldcache.glibc ldcache.hook ldcache.layout ldcache.loaders ldcache.merge ldcache.request
    ldcache.scan ldcache.survey"""
ASSESSMENT = f"""{LDCACHE} compat compat.assess compat.decide compat.folders compat.host
    compat.libcuda compat.loaded compat.probe compat.settings formats.nvidia gpu gpu.inventory
    gpu.nodes gpu.shim"""
OURS = {
    "check-requirements": f"""{ASSESSMENT} formats.constraints requirements requirements.evaluate
        requirements.hook""",
    "chmod": "chmod",
    "create-symlinks": "symlinks symlinks.hook",
    "disable-device-node-modification": "gpu gpu.params",
    "enable-cuda-compat": f"{ASSESSMENT} compat.hook",
    "noop": "noop",
    "resctrl": """formats.schemata linux.procfs linux.resctrl resctrl resctrl.allocation
        resctrl.changes resctrl.classify resctrl.compiled resctrl.groups resctrl.hook
        resctrl.policy resctrl.process resctrl.store""",
    "update-application-profile": "gpu gpu.nodes gpu.profile",
    "update-ldcache": LDCACHE,
}

SCRIPT = """
import os, sys
sys.path += [sys.argv.pop(1), sys.argv.pop(1)]
before = set(sys.modules)
from cdi_hooks.run import Run
status = Run().main(sys.argv[1:], "/")
print(*set(sys.modules) - before)
sys.exit(status)
"""


@pytest.mark.parametrize("name", HOOKS)
def test_imports_are_pinned(tree, tmp_path, name):
    furnish(tree)
    next(tree.path.glob("lib/ld-musl*")).unlink()
    flags = next((call[1:] for call in CALLS if call[0] == name), [])
    if name == "resctrl":
        (tmp_path / "policy").write_text("classes: {BE: {l3: 30%}}")
        flags = [f"--policy={tmp_path}/policy", f"--state-dir={tmp_path}/state", "--mount=/none"]
    packages = next(path for path in sys.path if path.endswith("site-packages"))
    command = [sys.executable, "-I", "-S", "-c", SCRIPT, PROJECT / "hooks", packages, name]
    for _ in range(2):  # resctrl compiles its policy at the first start.
        imported = set(run(*command, "--root", tree.path, *flags).stdout.split())

    ours = {module.removeprefix("cdi_hooks.") for module in imported if "cdi_hooks." in module}
    assert ours == set(f"{FRAME} {OURS[name]}".split())
    assert {module for module in imported if "cdi_hooks" not in module} <= STANDARD
