"""How PostgreSQL reads SQL."""

from sweeper.db.lexer import Syntax

SYNTAX = Syntax(
    ('"',),
    dollar_quotes=True,
    escape_strings=True,
    nested_comments=True,
    setting_words=("SET", "RESET"),
    lasting_setting=(
        r"(?i)(SET(?!\s+(CONSTRAINTS|TRANSACTION)\b)|RESET|SELECT\s+(pg_catalog\.)?set_config)\b"
    ),
    upkeep=r"^(?:VACUUM|REINDEX|CLUSTER|ALTER SYSTEM) ",
)
