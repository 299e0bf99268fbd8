"""Which class a container belongs to. No I/O."""

from __future__ import annotations

from cdi_hooks.resctrl.policy import SYSTEM, Policy

KOORDINATOR_ANNOTATION = "koordinator.sh/qosClass"
ANNOTATIONS = ("cdi-hooks/resctrl-class", KOORDINATOR_ANNOTATION)
QOS_CLASSES = {"Guaranteed": "LSR", "Burstable": "LS", "BestEffort": "BE"}
_QOS_BY_CGROUP = {"burstable": "Burstable", "besteffort": "BestEffort"}

BY_FLAG, BY_ANNOTATION, BY_QOS, BY_DEFAULT = "flag", "annotation", "qos", "default"


class Choice:
    """`name` is a class of the policy, SYSTEM, or "" for none."""

    def __init__(self, name: str, source: str, reason: str) -> None:
        self.name = name
        self.source = source
        self.reason = reason
        self.ignored: list[str] = []


def kubernetes_qos(cgroup: str) -> str:
    """From a cgroupsPath or a cgroup, under either driver. Empty if it is not in a pod."""
    # The kubelet's own cgroup root may come first, and under systemd a dash is a level.
    words = cgroup.partition(":")[0].replace("-", "/").split("/")
    for first, second, third in zip(words, words[1:], [*words[2:], ""], strict=False):
        if first == "kubepods" and second.startswith("pod"):
            return "Guaranteed"
        if first == "kubepods" and second in _QOS_BY_CGROUP and third.startswith("pod"):
            return _QOS_BY_CGROUP[second]
    return ""


def by_cgroup(policy: Policy, cgroup: str) -> Choice:
    qos = kubernetes_qos(cgroup)
    if QOS_CLASSES.get(qos) in policy.classes:
        return Choice(QOS_CLASSES[qos], BY_QOS, f"the pod is {qos}")
    if policy.default:
        return Choice(policy.default, BY_DEFAULT, "it is the policy's default")
    return Choice("", BY_DEFAULT, "nothing names a class, and the policy has no default")


def choose(policy: Policy, flag: str, annotations: dict[str, str], cgroups_path: str) -> Choice:
    if flag:
        return Choice(flag, BY_FLAG, "--class names it")
    ignored = []
    for key in filter(annotations.get, ANNOTATIONS):
        name = annotations[key]
        if name == "LSE" and name not in policy.classes:
            name = "LSR"
        allowed = policy.annotation_classes
        if name != SYSTEM and name not in policy.classes:
            ignored.append(f"ignoring the annotation {key}: the policy has no class '{name[:80]}'")
        elif allowed is not None and name not in allowed:
            ignored.append(f"ignoring the annotation {key}: annotation_classes leaves out {name}")
        else:
            choice = Choice(name, BY_ANNOTATION, f"the annotation {key} names it")
            break
    else:
        choice = by_cgroup(policy, cgroups_path)
    choice.ignored = ignored
    return choice
