"""What a job keeps in the state: its memos, its incidents and its quarantine."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from sweeper.engine.lease import LeaseKeeper
from sweeper.state import incidents, memos, quarantine
from sweeper.state.database import Tx
from sweeper.state.quarantine import Quarantined, Refusal


class JobState:
    """Reads and writes the state for one job. Writes need the lease, and a plan skips them."""

    def __init__(self, keeper: LeaseKeeper, plan: bool, job: str | None = None) -> None:
        self.job = job or keeper.lease.job
        self.state = keeper.state
        self._keeper = keeper
        self._plan = plan

    def read(self) -> AbstractContextManager[Tx]:
        return self.state.read()

    def write(self, action: Callable[[Tx], object]) -> None:
        if not self._plan:
            with self._keeper.write() as tx:
                action(tx)


class Memo:
    """JSON values that outlive the pass, under one topic."""

    def __init__(self, job_state: JobState, topic: str) -> None:
        self._job_state = job_state
        self._topic = topic

    def all(self) -> dict[str, Any]:
        with self._job_state.read() as tx:
            return memos.read(tx, self._job_state.job, self._topic)

    def get(self, key: str) -> Any:
        with self._job_state.read() as tx:
            return memos.read(tx, self._job_state.job, self._topic, key).get(key)

    def by_job(self, key: str) -> dict[str, Any]:
        """What each job has under the key, such as this one under an earlier name."""
        with self._job_state.read() as tx:
            return memos.by_job(tx, self._topic, key)

    def put(self, values: Mapping[str, Any]) -> None:
        if values:
            self._job_state.write(
                lambda tx: memos.put(tx, self._job_state.job, self._topic, values)
            )

    def remove(self, keys: Iterable[str]) -> None:
        if gone := list(keys):
            self._job_state.write(
                lambda tx: memos.remove(tx, self._job_state.job, self._topic, gone)
            )


class Alarm:
    """The job's incident on one topic. It lasts from the first cause until the last is cleared."""

    def __init__(self, job_state: JobState, topic: str, run_id: str) -> None:
        self._job_state = job_state
        self._topic = topic
        self._run_id = run_id

    def causes(self) -> list[str]:
        with self._job_state.read() as tx:
            found = incidents.current(tx, self._job_state.job, self._topic)
        return [cause for incident in found for cause in incident.causes]

    def sound(self, cause: str, message: str) -> None:
        """Begin the incident, or add a cause to it."""
        job, topic, run = self._job_state.job, self._topic, self._run_id
        self._job_state.write(lambda tx: incidents.add_cause(tx, job, topic, cause, message, run))

    def clear(self, cause: str | None, message: str) -> None:
        """Remove a cause, or with None all of them. The incident ends with its last."""
        job, topic = self._job_state.job, self._topic
        if self.causes():
            self._job_state.write(lambda tx: incidents.remove_cause(tx, job, topic, cause, message))


class Quarantine:
    """The items that a job has refused and set aside, each known by its scope and its id."""

    def __init__(self, job_state: JobState) -> None:
        self._job_state = job_state

    def index(self, rules: str, costly: Sequence[str] = ()) -> dict[str, Quarantined]:
        """The refused items by scope. Those refused under other `rules` are due again."""
        """The entries by scope. `costly` names rules whose check is slow to repeat."""
        with self._job_state.read() as tx:
            return quarantine.index(tx, self._job_state.job, rules, costly)

    def put(self, refusals: Sequence[Refusal]) -> None:
        if refusals:
            self._job_state.write(lambda tx: quarantine.put(tx, self._job_state.job, refusals))

    def remove(self, keys: Sequence[tuple[str, str]]) -> None:
        if keys:
            self._job_state.write(lambda tx: quarantine.remove(tx, self._job_state.job, keys))
