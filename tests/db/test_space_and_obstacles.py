"""Every dialect's answers on a plain table."""

from sweeper.config.fleet import TableSettings
from sweeper.db import sql
from sweeper.db.table import Table


def test_a_plain_table_has_no_obstacle_and_no_pages_to_give_back(database):
    database.write(lambda db: sql.execute(db, "CREATE TABLE t (id int, note text)"))
    dialect, table = database.dialect, Table(database.table_info("t", None), TableSettings())

    assert dialect.change_obstacle(database, table.info, "INSERT") is None
    assert dialect.change_obstacle(database, table.info, "DELETE") is None
    assert dialect.change_obstacle(database, table.info, "UPDATE", ["note"]) is None
    assert dialect.storage.spare_pages(database) is None
    assert dialect.storage.release(database, 1) == 0
    assert [space.free for space in dialect.storage.free_space(database, {table: 1})] == [0]
