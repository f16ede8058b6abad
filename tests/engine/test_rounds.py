"""No stream of new units can starve an old one."""

import pytest

from sweeper import (
    JobSettings,
    Kind,
    Report,
    SweeperError,
    Unit,
    least_recently_tried,
    visit,
    visit_in_rounds,
)
from tests.engine import toy

pytestmark = toy.ONE_STATE


class Settings(JobSettings, frozen=True, kw_only=True):
    units: list[str]
    way: str


def run(sweep, settings, report):
    def work(unit):
        sweep.note(unit.id)
        if unit.id == "a":
            raise SweeperError("it is down")

    units = [Unit(id=name) for name in settings.units]
    if settings.way == "rounds":
        visit_in_rounds(sweep, units, work, 2)
    else:
        order = least_recently_tried(sweep) if settings.way == "least tried" else None
        visit(sweep, units, work, order=order, limit=2)


KIND = Kind(Settings, Report, run)


@pytest.mark.parametrize("way", ["rounds", "in turn", "least tried"])
@pytest.mark.parametrize("prefix", ["0", "b", "z"], ids=["before", "among", "after"])
def test_every_unit_gets_its_turns_wherever_new_ids_fall(platform, way, prefix):
    units, turns = list("abcd"), []
    for number in range(7):
        platform.configure("toy", kind=f"{__name__}:KIND", units=units, way=way, concurrency=1)
        turns += platform.run("toy").notes
        units = units + [f"{prefix}{number}{n}" for n in range(3)]

    assert turns[:4] == list("abcd")
    assert all(turns.count(unit) >= 2 for unit in "abcd")
