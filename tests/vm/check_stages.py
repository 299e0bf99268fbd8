"""The right process moves, and no other, at each stage under runc and crun."""

import pytest

from tests.support.trees import CDI_HOOKCTL, run
from tests.vm.guest import BE, INSIDE, MOUNT, each_runtime, group_of, schemata


def members(group):
    return set(map(int, (MOUNT / group / "tasks").read_text().split()))


@each_runtime
@pytest.mark.parametrize("stage", ["createRuntime", "prestart", "createContainer"])
def test_the_workload_starts_in_its_group_and_nothing_else_does(guest, runtime, stage):
    container = guest.start(runtime, *BE, stages=[stage])
    assert container.pid, container.output
    assert group_of(container.pid) == "BE"
    assert members("BE") == {container.pid}
    assert schemata("BE") == {"L3:0=03c;2=03c", "MB:0=90;2=90"}


@each_runtime
def test_without_a_pid_namespace_the_hosts_init_stays(guest, runtime):
    container = guest.start(runtime, *BE, stages=INSIDE, namespaces=[{"type": "mount"}])
    assert members("BE") == {container.pid}, container.output


@each_runtime
def test_in_a_joined_pid_namespace_and_under_a_shell_only_the_container_moves(guest, runtime):
    sandbox = guest.start(runtime, stages=())
    joined = [{"type": "mount"}, {"type": "pid", "path": f"/proc/{sandbox.pid}/ns/pid"}]
    container = guest.start(runtime, *BE, stages=INSIDE, wrap=True, namespaces=joined)
    assert members("BE") == {container.pid}, container.output


def test_a_class_asked_for_as_a_cdi_device(guest):
    flags = ("--resctrl", "--policy", guest.policy, "--write", "--spec-dir", guest.folder / "cdi")
    run(CDI_HOOKCTL, "spec", "generate", *flags)
    request = {"cdi.k8s.io/test": "cdi-hooks.local/resctrl=BE"}
    container = guest.start("runc", stages=(), annotations=request)
    assert group_of(container.pid) == "BE", container.output
