"""What a kind suggests for a table."""

from dataclasses import dataclass, field


@dataclass
class Suggestion:
    """A job for one table. Its `kind`, `mode`, `database` and `table` are written for it."""

    summary: str
    keys: dict[str, tuple[object, str]] = field(default_factory=dict)
    evidence: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)

    def set(self, key: str, value: object, comment: str = "") -> None:
        """Set a key, unless the value is empty. A `SinkName` gets a folder of that name."""
        if value:
            self.keys[key] = value, comment

    def note(self, evidence: str) -> None:
        """Write what speaks for the job in a comment above it."""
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
