"""Apps that were promoted after their installs had been provisioned."""

from sweeper.demo.part import Part, Report
from sweeper.demo.platform import BROKEN_APP, HEALTHY_APPS, INSTALLS, OLD_APP, Platform

CONFIG = """
# Provisions an install again when its app has moved on to a newer version.
[jobs.provision-reconcile]
every = "1s"
batch = 50  # scopes a pass
hook = { url = "$app/{vertical}/reconcile" }  # up only while the demo runs
"""


def seed(platform: Platform) -> str:
    promoted = (*HEALTHY_APPS[:2], BROKEN_APP, OLD_APP)
    for app in promoted:
        _promote(platform, app)
    return (
        f"{sum(INSTALLS[app] for app in promoted)} installs are behind; "
        f"{INSTALLS[BROKEN_APP]} have a broken app, {INSTALLS[OLD_APP]} one that answers 501"
    )


def produce(platform: Platform) -> None:
    if platform.random.random() < 0.1:
        _promote(platform, platform.random.choice(HEALTHY_APPS))


def describe(report: Report) -> dict[str, int]:
    return {
        "reconciled": report["reconciled"],
        "failed": report["failed"],
        "unsupported": report["unsupported"]["count"],
    }


def _promote(platform: Platform, app: str) -> None:
    with platform.directory() as db:
        db.execute(
            "UPDATE verticals SET serving_version_id = 'v' || (substr(serving_version_id, 2) + 1)"
            " WHERE slug = ?",
            [app],
        )


part = Part(
    "provision-reconcile",
    CONFIG,
    seed,
    describe,
    produce,
    suggestions=(("failing", "which scopes fail, and why"),),
)
