"""A throwaway node for doctor, with files laid over its own for one command at a time."""

import json
import shlex

from tests.engines.node import WORK
from tests.support.trees import CDI_HOOKCTL, Tree


class Patient(Tree):
    """Its files are at `inside` on the node. Those in etc/ and usr/ appear at /etc and /usr."""

    def __init__(self, node, name):
        super().__init__(node.files / name)
        self.node, self.inside = node, WORK / name
        self.program, self.wrapper, self.setup = CDI_HOOKCTL, [], []
        for folder in ("etc", "usr/bin"):
            (self / folder).mkdir(parents=True)
        for folder in ("etc", "usr"):
            layers = f"lowerdir={self.inside}/{folder}:/{folder}"
            self.first("mount", "-t", "overlay", "-o", layers, "none", f"/{folder}")
        # Whatever hardware this machine has stays out of the results.
        (self / "/sys/fs/cgroup").mkdir(parents=True)
        self.first("mount", "--rbind", "/sys/fs/cgroup", f"{self.inside}/sys/fs/cgroup")
        for folder in ("/sys/module", "/sys/bus", "/sys/fs"):
            self.cover(folder)

    def show_host_cgroups(self):
        """On a hybrid host, root's runc insists on controllers that the node's cgroup2 lacks."""
        self.setup.insert(0, "umount /sys/fs/cgroup")

    def first(self, *command):
        self.setup.append(shlex.join(map(str, command)))

    def cover(self, folder):
        (self / folder).mkdir(parents=True, exist_ok=True)
        self.first("mount", "--rbind", f"{self.inside}{folder}", folder)

    def run(self, *command, user=0, **options):
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        script = " && ".join([*self.setup, 'exec "$@"'])
        enter = ("unshare", "-m", "sh", "-c", script, "-", *become, *self.wrapper)
        return self.node.run(*enter, *command, **options)

    def findings(self, check, *flags, user=0):
        """As (status, summary, remedy)."""
        done = self.run(self.program, "doctor", "--json", *flags, user=user, status=None)
        assert done.stdout, done.stderr
        report = json.loads(done.stdout)
        statuses = [finding["status"] for finding in report["findings"]]
        assert done.returncode == ("failure" in statuses)
        assert report["failures"] == statuses.count("failure")
        for finding in report["findings"]:
            assert bool(finding["remedy"]) == (finding["status"] in ("warning", "failure"))
        found = [finding for finding in report["findings"] if finding["check"] == check]
        return [(x["status"], x["summary"], x["remedy"]) for x in found]

    def finding(self, check, about, *flags, user=0):
        findings = self.findings(check, *flags, user=user)
        matching = [finding for finding in findings if about in finding[1]]
        assert len(matching) == 1, findings
        return matching[0]
