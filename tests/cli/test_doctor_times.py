"""`doctor` on numbers that two formats can read."""

import time

from tests.cli.test_doctor import doctor, said
from tests.jobs.retention.archiving import configure


def test_seconds_since_2001_that_are_taken_for_unix_time_get_a_warning(platform):
    db = platform.create_database("site")
    db.execute("CREATE TABLE exports (id integer PRIMARY KEY, at bigint)")
    db.insert("exports", id=1, at=int(time.time()) - 978_307_200)

    for time_format, is_doubted in [("epoch_s", True), ("apple_s", False)]:
        configure(platform, database=db.url, archive=None, time_format=time_format)
        assert ('time_format = "apple_s"' in said(doctor(platform), "warning")) == is_doubted
