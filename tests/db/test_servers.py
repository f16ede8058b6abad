"""`max_connections`: how one process's threads share a server."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import sqlalchemy as sa

from sweeper.config.urls import DatabaseUrl
from sweeper.db import servers
from sweeper.db.database import ConnectionOptions, Database, Rank
from sweeper.errors import PassFailed, Stopped
from sweeper.retry import Retry
from tests.support.process import PATIENCE, wait_until

ONE = sa.text("SELECT 1")


class Site(ExitStack):
    """A limit that the server enforces too, so that one connection too many is an error."""

    def __init__(self, postgres, folder):
        super().__init__()
        self._postgres = postgres
        self._role = f"role_{uuid.uuid4().hex}"
        self.url = DatabaseUrl.parse(postgres.url(user=self._role), folder)
        self._held = []
        self.threads = self.enter_context(ThreadPoolExecutor(32))

    def limit(self, limit):
        self._postgres.execute(f"CREATE ROLE {self._role} LOGIN CONNECTION LIMIT {limit}")
        self.enter_context(servers.limited_to(limit))

    def open(self, job=None, *, pooled=True, **options):
        options = ConnectionOptions(job=job, own=not job, retry=Retry(deadline=0), **options)
        return self.enter_context(closing(Database(self.url, options, pooled=pooled)))

    def hold(self, database):
        """Start a transaction on another thread. It is open once `has` is set, until `done` is."""
        has, done = threading.Event(), threading.Event()

        def hold():
            with database.transaction(write=False) as connection:
                has.set()
                while not done.is_set():
                    connection.execute(sa.text("SELECT pg_sleep(0.02)"))

        waiting = self.waiting
        self._held.append((self.threads.submit(hold), done))
        wait_until(lambda: has.is_set() or self.waiting > waiting)
        return has, done

    def let_go(self):
        for _, done in self._held:
            done.set()
        for holder, _ in self._held:
            holder.result(PATIENCE)

    @property
    def waiting(self):
        return len(servers.at([f":{self._postgres.port}"])._waiting)


@pytest.fixture
def site(postgres, tmp_path):
    with Site(postgres, tmp_path) as site:
        yield site
        site.let_go()


def test_threads_that_each_need_several_connections_all_finish_within_the_limit(site):
    site.limit(4)
    state = site.open()

    def work(number):
        store = site.open(f"job-{number % 3}", pooled=number % 2 == 0)
        with store.kept_open():
            store.value(ONE)
            for _ in store.stream(ONE, 1):
                with store.transaction(write=True), state.transaction(write=True):
                    state.at_rank(Rank.LEASE).value(ONE)
            return state.value(ONE)

    assert list(site.threads.map(work, range(12), timeout=PATIENCE)) == [1] * 12


def test_a_lease_is_renewed_while_every_other_connection_is_busy(site):
    site.limit(4)
    job, state = site.open("job"), site.open()
    held = [site.hold(each)[0] for each in (job, job.at_rank(Rank.NESTED), state, state)]

    assert state.at_rank(Rank.LEASE).value(ONE) == 1
    assert [has.is_set() for has in held] == [True, True, True, False]


def test_a_job_with_many_threads_leaves_connections_for_others(site):
    site.limit(8)
    greedy = site.open("greedy")
    held = [site.hold(greedy)[0] for _ in range(6)]

    assert site.open("short").value(ONE) == 1
    assert sum(has.is_set() for has in held) == 3


def test_jobs_get_a_connection_in_the_order_in_which_they_asked(site):
    site.limit(4)
    turns = [site.hold(site.open(job)) for job in "abc"]

    for number, (has, done) in enumerate(turns):
        assert has.wait(PATIENCE)
        assert not any(later.is_set() for later, _ in turns[number + 1 :])
        done.set()


def test_a_transaction_may_wait_for_another_thread_of_its_job(site, monkeypatch):
    monkeypatch.setattr(servers, "_POLL", 0.02)
    site.limit(4)
    job = site.open("job")

    with job.transaction(write=False):
        assert site.threads.submit(job.value, ONE).result(PATIENCE) == 1


def test_a_wait_that_is_given_up_leaves_the_queue(site, monkeypatch):
    def stop():
        raise Stopped

    monkeypatch.setattr(servers, "_POLL", 0.02)
    site.limit(4)
    _, done = site.hold(site.open("first"))

    with pytest.raises(Stopped):
        site.open("stopped", while_waiting=stop).value(ONE)

    done.set()
    assert site.open("next").value(ONE) == 1


def test_nesting_deeper_than_the_limit_fails_the_pass_and_names_the_key(site, monkeypatch):
    monkeypatch.setattr(servers, "_POLL", 0.02)
    monkeypatch.setattr(servers, "_PATIENCE", 0)
    site.limit(4)
    job = site.open("job")

    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(job.transaction(write=False))
        with pytest.raises(PassFailed, match="raise `max_connections`"):
            job.value(ONE)


@pytest.mark.layouts("postgres-databases")
def test_a_manual_run_keeps_to_the_limit_over_all_its_stores(platform):
    platform.add_scopes(4)
    within_limit = """
        SELECT 1 / CAST(count(*) <= 4 AS int) FROM pg_stat_activity
        WHERE application_name LIKE 'sweeper%'
    """
    platform.config["worker"] = {"max_connections": 4}
    platform.configure("job", kind="sql", mode="on", sql=["SELECT pg_sleep(0.1)", within_limit])

    run = platform.run("job")

    assert (run.outcome, run.report["statements"]) == ("ok", 8)
