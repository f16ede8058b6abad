"""The commands that trace: `lineage` and `attach`."""

from typing import TYPE_CHECKING, Annotated

import typer

from sweeper.cli.options import (
    DEFAULT_CONFIG,
    Config,
    Json,
    RunId,
    actor,
    existing_state,
    not_empty,
)

if TYPE_CHECKING:
    from sweeper.state.trees import Node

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
    from sweeper.cli import output
    from sweeper.state import trees

    with existing_state(config) as state, state.read() as tx:
        tree = trees.around(tx, name, limit)
    if as_json:
        return output.emit(tree)
    output.say(f"root request key {tree.root_request_key}")
    _show(tree.nodes)
    if tree.orphans:
        output.say("orphans, whose parent or cause is not in the tree:")
        _show(tree.orphans)
    if tree.omitted_runs or tree.omitted_attachments:
        left = f"{tree.omitted_runs} runs and {tree.omitted_attachments} attachments"
        output.aside(f"{left} are past --limit")
    return None


def attach(
    run_id: RunId,
    reference: Annotated[str, typer.Argument(metavar="REFERENCE", help="Any text of yours.")],
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Attach a reference of your own, such as a ticket, to a run.

    Example: sweeper attach 01KE6RZ3 OPS-1234
    """
    from sweeper.cli import output
    from sweeper.state import attachments, runs

    with existing_state(config) as state, state.write() as tx:
        made = attachments.attach(tx, runs.find(tx, run_id).id, reference, actor())
    if as_json:
        return output.emit(made)
    return output.say(
        f"run {made.run_id} {'already' if made.repeat else 'now'} has {made.reference}"
    )


def _show(nodes: list["Node"]) -> None:
    from sweeper.cli.output import say
    from sweeper.plain import instant

    for node in nodes:
        indent = "  " * min(node.depth, _DEEPEST_INDENT)
        depth = f"[{node.depth}] " if node.depth > _DEEPEST_INDENT else ""
        facts = [node.id, node.job, node.outcome, instant(node.requested_at)[:19] + "Z"]
        facts.append(f"{node.trigger}, by {node.actor}")
        if node.caused_by and (node.parent or not node.depth):  # its place does not show it
            facts.append(f"caused by {node.caused_by}")
        say(indent + depth + "  ".join(facts))
        for item in node.attachments:
            say(f"{indent}  + {item.kind} {item.id} ({item.detail})")
