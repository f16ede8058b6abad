"""How SQLite reads SQL."""

from typing import Any

from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from sweeper.db import lexer
from sweeper.db.sql import UserFragment, UserQuery

SYNTAX = lexer.Syntax(
    name_quotes=('"', "`", ("[", "]")),
    trigger_bodies=True,
    setting_words=("PRAGMA",),
    lasting_setting=r"(?is)PRAGMA\b.*=",
    upkeep=r"^(?:VACUUM|REINDEX) |^PRAGMA (?:\S+ \. )?(?:JOURNAL_MODE|WAL_CHECKPOINT|SYNCHRONOUS) ",
)


@compiles(UserQuery, "sqlite")
@compiles(UserFragment, "sqlite")
def _compile(element: UserQuery | UserFragment, compiler: SQLCompiler, **options: Any) -> str:
    """SQLite takes a misspelt name in double quotes for a string, but not one in backticks."""
    text: str = getattr(compiler, f"visit_{element.__visit_name__}")(element, **options)
    return lexer.rewrite(text, SYNTAX, in_backticks) if '"' in text else text


def in_backticks(token: lexer.Token) -> str:
    if token.kind == "name" and token.text.startswith('"'):
        return "`" + token.value.replace("`", "``") + "`"
    return token.text
