import pytest

from tests.jobs.event_drain.drain import Drain
from tests.sinks.outbox import TOPIC
from tests.support.brokers import Kafka, Nats


@pytest.fixture
def drain(platform):
    return Drain(platform)


@pytest.fixture(params=[Kafka, Nats])
def broker(request, tmp_path):
    with request.param(tmp_path) as broker:
        broker.create(TOPIC)
        yield broker


@pytest.fixture
def kafka():
    with Kafka() as broker:
        broker.create(TOPIC)
        yield broker


@pytest.fixture
def nats(tmp_path):
    with Nats(tmp_path) as broker:
        broker.create(TOPIC)
        yield broker
