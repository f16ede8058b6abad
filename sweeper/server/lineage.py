"""The API's handlers for trees of runs, and for users' references."""

from typing import Annotated

from msgspec import Meta

from sweeper.server.routing import Call, Input
from sweeper.state import attachments, runs, trees
from sweeper.state.attachments import Attached
from sweeper.state.trees import Tree


class TreeWanted(Input):
    id: Annotated[str, Meta(min_length=1, max_length=2000)]  # not in the path: it may hold slashes
    limit: Annotated[int, Meta(ge=1, le=trees.HIGHEST_LIMIT)] = trees.USUAL_LIMIT


class Reference(Input):
    reference: str


async def get_lineage(call: Call, query: TreeWanted) -> Tree:
    """The tree with this run, root request key, approval, archive object, delivery or reference."""
    return await call.read(lambda tx: trees.around(tx, query.id, query.limit))


async def attach(call: Call, run_id: str, body: Reference) -> Attached:
    """Attach a reference of your own to a run. Attaching it again changes nothing."""
    return await call.write(
        lambda tx: attachments.attach(tx, runs.find(tx, run_id).id, body.reference, call.actor)
    )
