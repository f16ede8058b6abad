import pytest

from tests.jobs.test_file_archive import JOB, close, files, put, stored  # noqa: F401

pytestmark = pytest.mark.layouts("sqlite-files")


@pytest.fixture
def closed(platform, files):  # noqa: F811
    """The table of closed owners. The file of its one owner has been archived, and is past due."""
    put(files / "acme/report")
    database = close(platform, "acme")
    assert platform.run(JOB).report["archived"] == 1
    platform.configure(JOB, keep_archive="1ms")
    return database


def test_an_owner_that_reopens_is_told_once_of_its_expired_files(platform, closed):
    assert (platform.run(JOB).report["expired"], stored(platform)) == (1, [])
    assert platform.sweeper("archive", "verify", JOB).code == 0

    closed.execute("DELETE FROM closed")
    run = platform.run(JOB)
    assert (run.outcome, run.errors[0]["unit"]) == ("partial", "acme")
    assert "have expired" in run.errors[0]["error"]
    assert platform.run(JOB).outcome == "ok"


def test_a_file_that_is_due_back_does_not_expire(platform, closed):
    closed.execute("DELETE FROM closed")
    stored(platform)[0].write_bytes(b"damaged")
    run = platform.run(JOB)
    assert (run.report["returned"]["failed"], run.report["expired"]) == (1, 0)
    assert len(stored(platform)) == 1
