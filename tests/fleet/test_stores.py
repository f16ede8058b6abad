import pytest

from sweeper.fleet.stores import Fleet


@pytest.mark.layouts("sqlite-files")
def test_a_store_that_another_job_removes_during_the_pass_is_not_blamed(platform, monkeypatch):
    removed, missing = platform.add_scopes(2, storage=False)
    platform.configure("event-drain", sink="lake")
    list_stores = Fleet.stores

    def list_then_reap(fleet):
        stores = list_stores(fleet)
        removed.update(status="reaped")
        return stores

    monkeypatch.setattr(Fleet, "stores", list_then_reap)

    run = platform.run("event-drain")

    assert [error["unit"] for error in run.errors] == [missing.id]
