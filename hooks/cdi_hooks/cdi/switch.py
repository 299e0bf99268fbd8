"""Plan and carry out the adoption of one spec file, or its undoing."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field

from cdi_hooks.cdi import adopt, backup, calls, files, render
from cdi_hooks.cdi.backup import Backup
from cdi_hooks.cdi.calls import Entry
from cdi_hooks.cdi.rules import all_edits
from cdi_hooks.cdi.spec import Spec, parse, parse_valid
from cdi_hooks.cdi.splice import spliced


@dataclass
class Switch:
    file: str
    before: bytes
    after: bytes
    backup: Backup | None  # what is to lie beside the file afterwards
    notes: list[str] = field(default_factory=list)

    @property
    def is_change(self) -> bool:
        return self.after != self.before

    def apply(self) -> None:
        """In an order that leaves a way back wherever it is cut short."""
        if self.backup:
            files.replace(backup.path_for(self.file), self.backup.encode(), like=self.file)
        if self.is_change:
            files.replace(self.file, self.after, expected=self.before)
        if not self.backup:
            backup.discard(self.file)


def plan_adoption(file: str, launcher: str, *, fuse: bool) -> Switch:
    spec, kept = parse_valid(file, files.read_regular(file)), backup.read(file)
    after, notes = _rewritten(spec, lambda hooks: adopt.adopted(hooks, launcher, fuse=fuse))
    for entry in spec.entries("hooks"):
        for call in calls.in_entry(entry):
            if not call.is_ours and (objection := calls.objection(call)):
                notes.append(f"left with {entry['path']}: {objection.cause}")
    if after == spec.data:
        is_adopted = any(map(adopt.is_ours, spec.entries("hooks")))
        return Switch(file, spec.data, after, kept if is_adopted else None, notes)

    # Entries that were ours to begin with must not go back to an installation that is gone.
    original = parse_valid(file, _original(spec, kept)[0])
    data, _ = _rewritten(original, lambda hooks: adopt.repointed(hooks, launcher))
    kept = Backup(data, backup.digest(after)) if data != after else None
    return Switch(file, spec.data, after, kept, notes)


def plan_revert(file: str) -> Switch:
    data, kept = files.read_regular(file), backup.read(file)
    original, notes = _original(parse_valid(file, data), kept) if kept else (data, [])
    reverted, _ = parse(file, original)
    for entry in reverted.entries("hooks") if reverted else ():
        if adopt.is_ours(entry):
            notes.append(
                f"it still needs {entry['path']}, for hooks that no backup gives to NVIDIA"
            )
        elif original != data and calls.in_entry(entry) and not os.path.exists(entry["path"]):
            notes.append(f"{entry['path']} does not exist; install it, or adopt the spec again")
    return Switch(file, data, original, None, notes)


def _original(spec: Spec, kept: Backup | None) -> tuple[bytes, list[str]]:
    """The file as it would be had it never been adopted, with all that others did to it since."""
    if kept is None:
        return spec.data, []
    if kept.adopted_digest == backup.digest(spec.data):
        return kept.original, []
    originals = parse_valid(backup.path_for(spec.file), kept.original).entries("hooks")
    data, notes = _rewritten(spec, lambda hooks: adopt.handed_back(hooks, originals))
    if data == spec.data:
        return data, ["it was replaced after it was adopted, so its backup is out of date"]
    return data, ["it was edited after it was adopted; the edits stay", *notes]


def _rewritten(spec: Spec, change: Callable[[list[Entry]], list[Entry]]) -> tuple[bytes, list[str]]:
    wanted = json.loads(json.dumps(spec.fields))
    for edits in all_edits(wanted):
        if "hooks" in edits:
            edits["hooks"] = change(edits["hooks"])
    if data := spliced(spec, wanted):
        return data, []
    note = "it cannot be edited in place, so it is written anew, without comments and anchors"
    return render.document(wanted, is_json=spec.file.endswith(".json")), [note]
