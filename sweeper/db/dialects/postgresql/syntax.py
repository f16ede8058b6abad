"""How PostgreSQL reads SQL."""

from sweeper.db.lexer import Syntax

SYNTAX = Syntax(('"',), dollar_quotes=True, escape_strings=True, nested_comments=True)
