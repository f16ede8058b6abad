"""The jobs that give a person something to do in the console, while the demo keeps running."""

from sweeper.demo.parts.base import DemoPart, Report
from sweeper.demo.platform import ago, insert


class Tickets(DemoPart):
    """A new rule, which would take most of a table and so waits for approval."""

    job = "old-tickets"
    config = """
# Its first pass would delete over half of the table, so it asks first.
[jobs.old-tickets]
kind = "retention"
every = "30s"
mode = "on"
database = "sqlite:///directory.sqlite"
table = "tickets"
age_column = "closed_at"
retain = "1y"
tenant_column = "tenant_id"
children = ["ticket_comments"]
archive = "vault"
"""
    suggestions = (("approvals", "the deletion that waits for an answer"),)
    SIZES = ((1400, 250), (620, 380), (710, 90), (345, 305))  # old and recent, for four tenants

    def seed(self) -> str:
        tenants = dict.fromkeys(install.tenant_id for install in self.platform.installs)
        with self.platform.directory() as db:
            db.execute("CREATE TABLE tickets (id INTEGER PRIMARY KEY, tenant_id, closed_at TEXT)")
            db.execute("CREATE TABLE ticket_comments (ticket_id REFERENCES tickets, body TEXT)")
            db.execute("CREATE INDEX tickets_by_age ON tickets (closed_at)")
            db.execute("CREATE INDEX comments_by_ticket ON ticket_comments (ticket_id)")
            for tenant, (old, recent) in zip(tenants, self.SIZES, strict=False):
                for days in [500] * old + [20] * recent:
                    insert(db, "tickets", tenant_id=tenant, closed_at=ago(days))
            for every in (1, 3):
                comments = "INSERT INTO ticket_comments SELECT id, 'Thanks' FROM tickets"
                db.execute(f"{comments} WHERE id % ? = 0", [every])
        old, recent = map(sum, zip(*self.SIZES, strict=True))
        return f"{old:,} of {old + recent:,} tickets are old, which is too many to go unasked"

    def counts(self, report: Report) -> dict[str, int]:
        return {"tickets archived and deleted": report["deleted"]}


class Users(DemoPart):
    """Users who may ask to be erased."""

    job = "erase-user"
    config = """
# Erases one user on request, such as the one with id=7.
[jobs.erase-user]
kind = "erase"
mode = "on"
database = "sqlite:///directory.sqlite"
table = "users"
tenant_column = "tenant_id"
"""
    COUNT = 40

    def seed(self) -> str:
        with self.platform.directory() as db:
            db.execute("CREATE TABLE users (id INTEGER PRIMARY KEY, tenant_id TEXT, email TEXT)")
            for number, install in enumerate(self.platform.sample(self.COUNT), 1):
                insert(db, "users", tenant_id=install.tenant_id, email=f"user{number}@example.com")
        return f"{self.COUNT} users, with ids from 1, whom you can erase"

    def counts(self, report: Report) -> dict[str, int]:
        return {"users erased": report["erased"]}
