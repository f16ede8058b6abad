"""One drain of a test's platform, seen through the command line."""

import json

from sweeper.sinks.folder import FolderSink

JOB = "event-drain"
NEEDS_TOTAL = {
    "type": "object",
    "required": ["total"],
    "properties": {"total": {"type": "number"}},
}


def pending(scope):
    return scope.store.values("outbox", "id", drained_at=None)


class Drain:
    def __init__(self, platform):
        self._platform = platform
        self.configure(sink="lake")

    def configure(self, **settings):
        self._platform.configure(JOB, **settings)

    def add_schema(self, name, schema):
        path = self._platform.root / "schemas" / f"{name}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(schema))
        self.configure(schemas="schemas")

    def run(self, *flags):
        return self._platform.run(JOB, *flags)

    def refusal(self, *flags):
        """What the command says when it refuses the config or its arguments."""
        result = self._platform.sweeper("run", JOB, *flags)
        assert result.code == 2, result
        assert "Traceback" not in result.stderr
        return result.stderr

    def shipped(self, scope=None):
        """The ids in the lake, of one scope or of all."""
        return [e["id"] for e in self._platform.lake() if not scope or e["scopeId"] == scope.id]

    def quarantine(self, command, *arguments):
        return self._platform.sweeper("quarantine", command, JOB, *arguments)

    def quarantined(self):
        """The entries of `quarantine list`, by event id."""
        listing = self.quarantine("list", "--json", "--limit", 1000).json
        return {entry["event_id"]: entry for entry in listing["events"]}

    def while_shipping(self, monkeypatch, action):
        """Call `action` once, after the next events are read and before they are settled."""
        put, actions = FolderSink.put, [action]

        def put_and_act(*args):
            put(*args)
            if actions:
                actions.pop()()

        monkeypatch.setattr(FolderSink, "put", put_and_act)

    def break_sink(self):
        """Put a file where the sink's folder belongs. Unlinking it mends the sink."""
        obstacle = self._platform.root / "lake"
        obstacle.touch()
        return obstacle
