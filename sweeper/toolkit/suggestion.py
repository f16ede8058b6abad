"""The job that a kind suggests for a table, for `sweeper init` to write."""

from dataclasses import dataclass, field


@dataclass
class Suggestion:
    """A suggested job for one table. `init` adds its `kind`, `mode`, `database` and `table`."""

    summary: str
    keys: dict[str, tuple[object, str]] = field(default_factory=dict)
    evidence: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)

    def set(self, key: str, value: object, comment: str = "") -> None:
        """Set a key, unless the value is empty. A `SinkName` gets a folder of that name."""
        if value:
            self.keys[key] = value, comment

    def note(self, evidence: str) -> None:
        """Add a reason for the job, which is written in a comment above it."""
        self.evidence.append(evidence)

    def ask(self, question: str) -> None:
        """Have the job written commented out, under a question for the user to answer first."""
        self.questions.append(question)


@dataclass(frozen=True)
class Proposal:
    """A suggestion, with its kind and its table."""

    kind: str
    table: str
    suggestion: Suggestion
    for_each_tenant: bool = False
