"""Trees: the runs that share a root request key, each under its parent or else its cause."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

import msgspec
import sqlalchemy as sa

from sweeper.errors import NotFound
from sweeper.state import attachments
from sweeper.state.attachments import Attachment
from sweeper.state.database import Tx, abbreviated
from sweeper.state.runs import NO_JOB, ROOT, Outcome
from sweeper.state.tables import runs

_MOST_PARENTS = 20_000  # their ids are bound one by one, and databases limit that


class Node(msgspec.Struct):
    """One run in a tree."""

    id: str
    job: str
    trigger: str
    actor: str
    outcome: Outcome
    requested_at: datetime
    caused_by: str | None
    parent: str | None
    depth: int = 0
    attachments: list[Attachment] = []


class Tree(msgspec.Struct):
    """Runs as a flat, depth-first list. A node is under the nearest earlier one of less depth."""

    root_request_key: str
    nodes: list[Node]
    orphans: list[Node]  # those whose parent or cause is not in the tree, with what is under them
    omitted_runs: int
    omitted_attachments: int


def find(tx: Tx, name: str, limit: int) -> Tree:
    """The tree that holds `name`, with its oldest `limit` runs and as many attachments."""
    key = _key_of(tx, name.strip())
    keyed = ROOT.in_([key])
    # The second half is for runs from before there were keys, and unlike ROOT uses the indexes.
    member = (runs.c.root_request_key == key) | ((runs.c.id == key) & keyed)
    # A parent may also wait for a run of another tree, such as an approval's continuation.
    parents = sa.select(runs.c.id).where(member, runs.c.job == NO_JOB).order_by(runs.c.id)
    member |= runs.c.parent.in_(tx.execute(parents.limit(_MOST_PARENTS)).scalars().all())
    columns = [runs.c[field] for field in Node.__struct_fields__ if field in runs.c]
    query = sa.select(*columns).where(member).order_by(runs.c.id != key, ~keyed, runs.c.id)
    nodes = {node.id: node for node in tx.all(query.limit(limit), Node)}
    if not nodes:
        raise NotFound(f"the runs of {name!r} have been pruned")

    attached = attachments.everything(sa.select(runs.c.id).where(member))
    of_members = sa.select(attached)
    shown = 0
    for run_id, *facts in tx.execute(of_members.order_by(*attached.c).limit(limit)):
        if run_id in nodes:
            nodes[run_id].attachments.append(Attachment(*facts))
            shown += 1
    omitted = max(0, _count(tx, query) - len(nodes)), max(0, _count(tx, of_members) - shown)
    return Tree(key, *_arrange(nodes), *omitted)


def _arrange(nodes: dict[str, Node]) -> tuple[list[Node], list[Node]]:
    """Sort the nodes depth first into two lists: those under the first run, and the orphans."""
    first, *others = nodes.values()
    under: dict[str, list[Node]] = defaultdict(list)
    orphans: list[Node] = []
    for node in others:
        links = [link for link in (node.parent, node.caused_by) if link] or [first.id]
        above = next((link for link in links if link in nodes), None)
        (under[above] if above else orphans).append(node)
    seen: set[str] = set()

    def walk(top: Node) -> Iterator[Node]:
        stack = [(top, 0)]
        while stack:
            node, depth = stack.pop()
            if node.id not in seen:
                seen.add(node.id)
                node.depth = depth
                yield node
                stack += [(child, depth + 1) for child in reversed(under[node.id])]

    # Going over the others again finds any whose causes form a loop.
    return list(walk(first)), [node for top in orphans + others for node in walk(top)]


def _key_of(tx: Tx, name: str) -> str:
    """The root request key of the one tree that holds `name`. Whole ids are tried first."""
    unknown = NotFound(f"no run that is still kept has {name!r}; `sweeper runs` lists them")
    if not (name and name.isprintable()):
        raise unknown
    attached = attachments.everything()
    of_runs = sa.select(ROOT)
    of_attachments = of_runs.select_from(runs.join(attached, attached.c.run_id == runs.c.id))

    searches = [
        of_runs.where(runs.c.id == name.upper()),
        of_runs.where(runs.c.root_request_key == name),
        of_attachments.where(attached.c.id == name),
        of_runs.where(abbreviated(runs.c.id, name)),
        of_attachments.where(
            attached.c.kind.in_(["approval", "delivery"]), abbreviated(attached.c.id, name)
        ),
    ]
    for search in searches:
        keys: list[str] = sorted(tx.execute(search.distinct().limit(5)).scalars())
        if len(keys) > 1:
            raise NotFound(f"{name!r} is in more than one tree, among them {', '.join(keys)}")
        if keys:
            return keys[0]
    raise unknown


def _count(tx: Tx, query: sa.Select[str]) -> int:
    return tx.scalar(sa.select(sa.func.count()).select_from(query.order_by(None).subquery())) or 0
