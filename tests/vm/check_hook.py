"""The hook under runc and crun, on the Intel profile."""

import os

from tests.vm.guest import (
    BE,
    INSIDE,
    MOUNT,
    POLICY,
    STATE,
    each_runtime,
    group_of,
    groups,
    placement,
)


@each_runtime
def test_a_remapped_user_namespace_is_told_the_stage_that_works(guest, runtime):
    mapping = [{"containerID": 0, "hostID": 100000, "size": 65536}]
    namespaces = [{"type": kind} for kind in ("mount", "pid", "user")]
    remapped = {"namespaces": namespaces, "uidMappings": mapping, "gidMappings": mapping}
    log = guest.folder / "log"
    log.touch()
    log.chmod(0o666)
    with guest.reachable_by_all():
        inside = guest.start(runtime, "--class=BE", f"--log={log}", stages=INSIDE, **remapped)
    assert inside.pid, inside.output
    assert group_of(inside.pid) == "/"
    assert "run this hook at createRuntime" in log.read_text()
    assert group_of(guest.start(runtime, *BE, **remapped).pid) == "BE"


@each_runtime
def test_a_monitoring_group_lasts_until_poststop(guest, runtime):
    guest.policy.write_text(POLICY + "monitor: true\n")
    container = guest.start(runtime, *BE, stages=("createRuntime", "poststop"))
    group, monitor = placement(container.pid)
    assert group == "BE"
    assert monitor.startswith(f"cdi-hooks-{container.id}-")
    container.delete()
    assert os.listdir(MOUNT / "BE/mon_groups") == []
    assert os.listdir(STATE / "containers") == []


def test_the_class_comes_from_an_annotation_or_else_the_cgroup(guest):
    pod = "/kubepods/besteffort/pod1"
    by_qos = guest.start("runc", cgroupsPath=f"{pod}/a")
    annotated = guest.start(
        "crun", cgroupsPath=f"{pod}/b", annotations={"koordinator.sh/qosClass": "LS"}
    )
    assert (group_of(by_qos.pid), group_of(annotated.pid)) == ("BE", "LS")


def test_the_hook_and_reconcile_stand_down_for_intel_rdt(guest):
    guest.ctl("apply")
    pod = "/kubepods/besteffort/pod2/a"
    container = guest.start("runc", *BE, intelRdt={"closID": "LS"}, cgroupsPath=pod)
    assert group_of(container.pid) == "LS"
    (MOUNT / "tasks").write_text(str(container.pid))
    guest.ctl("reconcile", "--once")
    assert group_of(container.pid) == "/"


def test_with_no_free_closid_a_container_starts_unless_strict_and_is_placed_later(guest):
    for number in range(7):
        (MOUNT / f"COS{number}").mkdir()
    refused = guest.start("runc", *BE)
    assert refused.pid is None
    assert (
        "no CLOSID is free for the group BE: all 7 are held by other tools (COS0," in refused.output
    )
    container = guest.start("runc", "--class=BE")
    assert group_of(container.pid) == "/"
    (MOUNT / "COS0").rmdir()
    (MOUNT / "COS1").rmdir()
    guest.ctl("reconcile", "--once")
    assert group_of(container.pid) == "BE"


def test_the_hosts_init_is_never_moved(guest):
    assert "the host's init" in guest.hook(1, *BE, status=1).stderr
    assert (group_of(1), groups()) == ("/", [])
