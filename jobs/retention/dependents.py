"""What `sweeper init` proposes for the tables that refer to a job's table."""

from contextlib import suppress

from sweeper import Child, Family, Link, Suggestion, SweeperError, Table, Tables, sql

from . import purposes


def propose(job: Suggestion, tables: Tables, table: Table) -> Family:
    """Set `cascade` or `children`, and `unlink`. None of them reaches protected content."""
    family = Family(tables, table, cascade=True)
    cascade = all(_may_change(tables, child) for child in family.children)
    children: list[str | Child] = []
    if cascade:
        names = ", ".join(sorted(map(family.name, family.children)))
        job.set("cascade", bool(names), f"ON DELETE CASCADE takes their rows in {names}.")
    else:
        family, children = _with_children(tables, table)
        job.set(
            "children",
            [c if isinstance(c, str) else {"table": c.table, "on": c.on} for c in children],
            "Their rows go with their parent, as ON DELETE CASCADE would have it.",
        )
    unlink = _to_unlink(job, family)
    job.set("unlink", unlink, "Their rows stay, and a reference to a deleted row becomes NULL.")
    return Family(tables, table, children, cascade, unlink)


def spared(family: Family) -> list[str]:
    """Conditions that spare the rows whose deletion would change a table outside the family."""
    return [_unreferenced(family, link) for link in family.external if link.cascades]


def _may_change(tables: Tables, table: Table) -> bool:
    """Whether it holds nothing protected, and in a tenant's job, is that tenant's."""
    return not purposes.protected_content(table) and tables.schema in (None, table.info.schema)


def _to_unlink(job: Suggestion, family: Family) -> list[str]:
    """`unlink` clears every key of a table that allows NULL, so it must be right for them all."""
    names = []
    for table in dict.fromkeys(link.child for link in family.referrers):
        links = [link for link in family.links if link.child is table and family.cleared(link)]
        chains = [link for link in links if _is_chain(link) and not _sets_null(link)]
        is_right = all(link in chains or _sets_null(link) for link in links)
        if links and is_right and _may_change(family.tables, table):
            names.append(family.tables.spelling(table))
            for link in chains:
                job.ask(
                    f"May {link} become NULL in the oldest rows that stay? Without `unlink`,"
                    " each row keeps the one before it."
                )
    return sorted(names)


def _sets_null(link: Link) -> bool:
    """Whether a delete would clear the key anyway. With a default, it may be SET DEFAULT."""
    has_default = any(column.default not in (None, "NULL") for column in link.columns)
    return link.cascades and not link.deletes and not has_default


def _is_chain(link: Link) -> bool:
    return link.child is link.parent and any(purposes.is_predecessor(c.name) for c in link.columns)


def _with_children(tables: Tables, table: Table) -> tuple[Family, list[str | Child]]:
    """The table's family, with every table that its deletes cascade into and that can join it."""
    children: list[str | Child] = []
    family, tried = Family(tables, table, children), {table.info}
    while link := next((k for k in family.links if k.deletes and k.child.info not in tried), None):
        tried.add(link.child.info)
        if not _may_change(tables, link.child):
            continue
        name = tables.spelling(link.child)
        by_key = [Child(name, dict(sorted(link.pairs)))] if link.parent is table else []
        forms: list[str | Child] = [name, *by_key]
        for child in forms:
            with suppress(SweeperError):
                family = Family(tables, table, [*children, child])
                children.append(child)
                break
    return family, children


def _unreferenced(family: Family, link: Link) -> str:
    """SQL that is true of the rows to whose family nothing refers by this link."""

    def name(table: Table) -> str:
        """With no schema in a tenant's, so that the same SQL serves every tenant."""
        own = table.info.schema == family.tables.schema
        return sql.quoted(table.info.name) if own else table.qualified

    chain = [link, *family.ancestry(link.parent)]
    joins = [
        f"{name(k.child)}.{sql.quoted(own)} = {name(k.parent)}.{sql.quoted(theirs)}"
        for k in chain
        for own, theirs in sorted(k.pairs)
    ]
    sources = ", ".join(name(k.child) for k in chain)
    return f"NOT EXISTS (SELECT 1 FROM {sources} WHERE {' AND '.join(joins)})"
