"""The commands that trace: `lineage` and `attach`."""

from typing import TYPE_CHECKING, Annotated

import typer

from sweeper import service
from sweeper.cli import output
from sweeper.cli.options import DEFAULT_CONFIG, Config, Json, RunId, connect, not_empty
from sweeper.plain import instant
from sweeper.words import counted

if TYPE_CHECKING:
    from sweeper.service.types import Node, Tree

# Past this, a line states its depth and moves no further right.
_DEEPEST_INDENT = 12


def lineage(
    name: Annotated[
        str,
        typer.Argument(
            metavar="ID",
            callback=not_empty,
            help="A run, root request key, approval, archive object, delivery or reference.",
        ),
    ],
    limit: Annotated[
        int, typer.Option(min=1, max=100_000, metavar="N", help="Show at most N runs.")
    ] = 20_000,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Show the whole tree of runs that ID is in, from its first run.

    Example: sweeper lineage 01KE6RZ3
    """
    with connect(config) as session:
        output.show(service.runs.tree(session, name, limit), as_json, _show_tree)


def attach(
    run_id: RunId,
    reference: Annotated[str, typer.Argument(metavar="REFERENCE", help="Any text of yours.")],
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Attach a reference of your own, such as a ticket, to a run.

    Example: sweeper attach 01KE6RZ3 OPS-1234
    """
    with connect(config) as session:
        made = service.runs.attach(session, run_id, reference)
    when = "already" if made.repeat else "now"
    output.show(made, as_json, f"run {made.run_id} {when} has {made.reference}")


def _show_tree(tree: "Tree") -> None:
    output.say(f"root request key {tree.root_request_key}")
    _show_nodes(tree.nodes)
    if tree.orphans:
        output.say("orphans, whose parent or cause is not in the tree:")
        _show_nodes(tree.orphans)
    if tree.omitted_runs or tree.omitted_attachments:
        left = f"{counted(tree.omitted_runs, 'runs')} and "
        left += counted(tree.omitted_attachments, "attachments")
        output.aside(f"{left} are past --limit")


def _show_nodes(nodes: list["Node"]) -> None:
    for node in nodes:
        indent = "  " * min(node.depth, _DEEPEST_INDENT)
        depth = f"[{node.depth}] " if node.depth > _DEEPEST_INDENT else ""
        facts = [node.id, node.job, node.outcome, instant(node.requested_at)[:19] + "Z"]
        facts.append(f"{node.trigger}, by {node.actor}")
        if node.caused_by and (node.parent or not node.depth):  # its place does not show it
            facts.append(f"caused by {node.caused_by}")
        output.say(indent + depth + "  ".join(facts))
        for item in node.attachments:
            output.say(f"{indent}  + {item.kind} {item.id} ({item.detail})")
