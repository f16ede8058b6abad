"""Runs the user's statements on SQLite."""

import sqlite3
import time

from sweeper.db import lexer
from sweeper.db.dialects.script import Script
from sweeper.db.dialects.sqlite.connections import STEPS_BETWEEN_CHECKS, driver_of
from sweeper.db.dialects.sqlite.syntax import SYNTAX, in_backticks

_ON_ROWS = ("SELECT", "INSERT", "REPLACE", "UPDATE", "DELETE", "WITH")


class SQLiteScript(Script):
    """The driver's connections commit each statement by themselves."""

    def start(self) -> None:
        driver = driver_of(self.db)
        driver.execute("PRAGMA foreign_keys = ON")
        driver.execute(f"PRAGMA busy_timeout = {min(round(self.lock_timeout * 1000), 2**31 - 1)}")

    def run(self, statement: str) -> int:
        driver = driver_of(self.db)
        deadline = time.monotonic() + self.database.options.statement_timeout
        raised: list[BaseException] = []  # the driver would swallow it

        def must_stop() -> bool:
            try:
                self.check()
            except BaseException as error:
                raised.append(error)
            return bool(raised) or time.monotonic() > deadline

        on_rows = statement.upper().startswith(_ON_ROWS)
        if on_rows:  # or a misspelt "name" would be a string, and a condition true for every row
            statement = lexer.rewrite(statement, SYNTAX, in_backticks)
        driver.set_progress_handler(must_stop, STEPS_BETWEEN_CHECKS)
        before = driver.total_changes
        try:
            for _ in driver.execute(statement):  # it works only as far as its rows are read
                pass
        except sqlite3.Error:
            if raised:
                raise raised[0] from None
            raise
        if not on_rows or driver.total_changes == before:
            return 0
        return int(driver.execute("SELECT changes()").fetchone()[0])
