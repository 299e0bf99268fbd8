"""Turn a list of hook entries over to cdi-hook, and back. Values only: no text, no files."""

from collections.abc import Sequence

from cdi_hooks.cdi import calls
from cdi_hooks.cdi.calls import PLACEHOLDER_ENV, Entry


def adopted(entries: list[Entry], launcher: str, *, fuse: bool) -> list[Entry]:
    result: list[Entry] = []
    for entry in entries:
        for taken in _taken_over(entry, launcher, fuse):
            if fuse and result and _can_fuse(result[-1], taken):
                chain = calls.in_entry(result[-1]) + calls.in_entry(taken)
                result[-1] = {**result[-1], "args": calls.arguments(chain)}
            else:
                result.append(taken)
    return result


def repointed(entries: list[Entry], launcher: str) -> list[Entry]:
    return [{**entry, "path": launcher} if is_ours(entry) else entry for entry in entries]


def handed_back(entries: list[Entry], originals: Sequence[Entry]) -> list[Entry]:
    """Each hook that `originals` ran by NVIDIA's program goes back to it, with today's flags."""
    nvidias = [(c, entry) for entry in originals for c in calls.in_entry(entry) if not c.is_ours]
    result = []
    for entry in entries:
        chain = calls.in_entry(entry) if is_ours(entry) else []
        models = [_model_for(call, nvidias) for call in chain]
        if not any(models):
            result.append(entry)
            continue
        for call, model in zip(chain, models, strict=True):
            own = {**entry, "args": calls.arguments([call])}
            result.append(_as_nvidias(entry, call, model) if model else own)
    return result


def is_ours(entry: Entry) -> bool:
    return any(call.is_ours for call in calls.in_entry(entry))


def _taken_over(entry: Entry, launcher: str, fuse: bool) -> list[Entry]:
    chain = calls.in_entry(entry)
    if not chain or (not is_ours(entry) and any(map(calls.objection, chain))):
        return [entry]
    taken = {**entry, "path": launcher, "env": entry.get("env") or [PLACEHOLDER_ENV]}
    if is_ours(entry) and (fuse or len(chain) == 1):
        return [taken]
    return [{**taken, "args": calls.arguments([call])} for call in chain]


def _can_fuse(first: Entry, second: Entry) -> bool:
    if not (is_ours(first) and is_ours(second)):
        return False
    chain = calls.in_entry(first) + calls.in_entry(second)
    return (
        all(first.get(key) == second.get(key) for key in ("hookName", "env", "timeout"))
        and len({tuple(calls.chain_wide(call.flags)) for call in chain}) == 1
        and not any({"--then", "-then"} & set(call.flags) or not call.name for call in chain)
    )


def _model_for(call: calls.Call, nvidias: list[tuple[calls.Call, Entry]]) -> Entry | None:
    same_hook = [(c.flags != call.flags, entry) for c, entry in nvidias if c.name == call.name]
    return min(same_hook, key=lambda pair: pair[0])[1] if same_hook else None


def _as_nvidias(entry: Entry, call: calls.Call, model: Entry) -> Entry:
    args = model["args"]
    if calls.in_entry(model)[0].flags != call.flags:
        subcommand = ["hook"] if "hook" in args[1 : args.index(call.name)] else []
        args = [args[0], *subcommand, call.name, *call.flags]
    back = {**entry, "path": model["path"], "args": args}
    if not model.get("env") and back.get("env") == [PLACEHOLDER_ENV]:
        del back["env"]
    return back
