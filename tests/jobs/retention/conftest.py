import pytest

from sweeper.sinks.folder import FolderSink


@pytest.fixture
def meanwhile(monkeypatch):
    """Do something once, between the writing of an object and its reading back."""
    put, actions = FolderSink.put, []

    def put_and_act(sink, name, data):
        put(sink, name, data)
        if actions:
            actions.pop()(sink.root / name)

    monkeypatch.setattr(FolderSink, "put", put_and_act)
    return actions.append
