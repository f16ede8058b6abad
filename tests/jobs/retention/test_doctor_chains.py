"""`doctor` and a plan agree about a chain."""

from tests.support.first_config import own_database
from tests.support.process import invoke

CHAIN = """
CREATE TABLE states (id int PRIMARY KEY, at timestamptz, old_id int REFERENCES states);
INSERT INTO states VALUES (1, '{old}', NULL), (2, '{old}', 1), (3, '{old}', 2), (4, '{old}', 3),
    (5, '{new}', 4)"""


def test_doctor_names_a_chain_until_it_is_unlinked(platform):
    path = platform.root / "chain.toml"
    job = f"""[jobs.states]
        kind = "retention"
        database = "{own_database(platform, CHAIN).url}"
        table = "states"
        age_column = "at"
        retain = "30d"
        """
    path.write_text(job)
    chained = invoke("-c", path, "doctor")
    path.write_text(f'{job}unlink = ["states"]')

    assert (chained.code, invoke("-c", path, "doctor").code) == (1, 0)
    assert 'unlink = ["states"]' in chained.stdout
