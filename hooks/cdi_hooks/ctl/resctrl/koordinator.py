"""cdi-hookctl resctrl import: turn Koordinator's settings into a policy."""

import sys
from argparse import Namespace

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from cdi_hooks.ctl.output import Commands, add_command
from cdi_hooks.ctl.resctrl.host import warn
from cdi_hooks.errors import BadInput, FormatError
from cdi_hooks.formats.yamltext import MAX_BYTES, compose, line_of, type_of

_KEY = "resource-qos-config"
_BLOCKS = {"LSR": "lsrClass", "LS": "lsClass", "BE": "beClass"}
_START, _END, _BANDWIDTH = "catRangeStartPercent", "catRangeEndPercent", "mbaPercent"
_REMEDY = f"give a NodeSLO, the slo-controller-config ConfigMap, or its {_KEY}"


def register(commands: Commands) -> None:
    summary = f"print a policy made from Koordinator's {_KEY} or a NodeSLO"
    parser = add_command(commands, "import", summary, run)
    parser.add_argument("file", metavar="FILE", help="YAML or JSON; - is stdin")
    parser.add_argument("--node-strategy", metavar="NAME", help="lay it over the cluster's")


def run(arguments: Namespace) -> int:
    place = "stdin" if arguments.file == "-" else arguments.file
    with sys.stdin.buffer if arguments.file == "-" else open(arguments.file, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    try:
        document = _only_item(compose(data))
        embedded = _find(document, "data", _KEY)
        if isinstance(embedded, ScalarNode):
            place += f": in {_KEY}"
            document = compose(embedded.value.encode())
        strategies = _strategies(document, arguments.node_strategy)
        lines = [f"  {name}: {_convert(name, strategies)}" for name in _BLOCKS]
    except FormatError as error:
        raise BadInput(f"{place}: {error}", _REMEDY) from None
    print("classes:", *lines, sep="\n")
    return 0


def _find(node: Node | None, *path: str) -> Node | None:
    """Koordinator is written in Go, which matches keys without regard to case."""
    for name in path:
        if node is None:
            return None
        if not isinstance(node, MappingNode):
            raise FormatError(f"line {line_of(node)}: a mapping is expected")
        node = {key.value.lower(): value for key, value in node.value}.get(name.lower())
        node = None if node is None or type_of(node) == "null" else node
    return node


def _only_item(document: Node) -> Node:
    """kubectl wraps what it lists."""
    items = _find(document, "items")
    if not isinstance(items, SequenceNode):
        return document
    if len(items.value) != 1:
        raise FormatError(f"it lists {len(items.value)} objects, not one")
    item: Node = items.value[0]
    return item


def _strategies(document: Node, wanted: str | None) -> list[Node | None]:
    """A later one overrides an earlier, field by field."""
    base = _find(document, "spec", "resourceQOSStrategy") or _find(document, "clusterStrategy")
    listed = _find(document, "nodeStrategies")
    nodes = listed.value if isinstance(listed, SequenceNode) else []
    if base is None and not nodes:
        raise FormatError("it has no clusterStrategy, nodeStrategies or resourceQOSStrategy")
    names = [str(name.value) if (name := _find(node, "name")) else "" for node in nodes]
    if wanted is None:
        if nodes:
            warn(f"leaving out the node strategies ({', '.join(names)}); --node-strategy picks one")
        return [base]
    if wanted not in names:
        raise BadInput(f"no node strategy is named '{wanted}'", f"there are: {', '.join(names)}")
    return [base, nodes[names.index(wanted)]]


def _convert(name: str, strategies: list[Node | None]) -> str:
    numbers = {_START: 0, _END: 30 if name == "BE" else 100, _BANDWIDTH: 100}
    is_enabled, line = False, 1
    for strategy in strategies:
        block = _find(strategy, _BLOCKS[name], "resctrlQOS")
        if node := _find(block, "enable"):
            if type_of(node) != "bool":
                raise FormatError(f"line {line_of(node)}: enable is neither true nor false")
            is_enabled = node.value.lower() in ("true", "yes", "on")
        for key in numbers:
            if node := _find(block, key):
                text, line = str(node.value), line_of(node)
                if not (text.isdecimal() and len(text) <= 3 and int(text) <= 100):
                    raise FormatError(f"line {line}: {key} is not a whole number from 0 to 100")
                numbers[key] = int(text)
    if not is_enabled:
        return "{l3: 0-100%, mb: 100%}  # not enabled in Koordinator"
    if numbers[_START] >= numbers[_END]:
        raise FormatError(f"line {line}: the range of {_BLOCKS[name]} does not end above its start")
    # Koordinator accepts an mbaPercent of 0, and then writes nothing.
    return f"{{l3: {numbers[_START]}-{numbers[_END]}%, mb: {numbers[_BANDWIDTH] or 100}%}}"
