"""What programs may rely on is in the manual."""

import pytest

import sweeper
from tests.docs.pages import page
from tests.grafana.watching import registry


@pytest.mark.layouts("sqlite-shared")
def test_every_metric_is_on_its_page(platform):
    platform.configure("event-drain", sink="lake")
    with registry(platform) as metrics:
        families = [family for family in metrics.collect() if family.name.startswith("sweeper_")]
    served = {
        family.name.removeprefix("sweeper_") + ("_total" if family.type == "counter" else "")
        for family in families
        if not family.name.endswith("_created")
    }

    assert len(served) > 20
    assert served - page("metrics").names == set()


def test_every_public_name_is_on_its_page():
    assert set(sweeper.__all__) - page("python-api").names == set()
