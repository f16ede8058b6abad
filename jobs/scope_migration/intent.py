"""What a file's text sets out to change, for the cases where running it then changes nothing."""

from collections.abc import Iterator, Sequence

from sweeper import lexer

from .statements import Statement

Tokens = Sequence[lexer.Token]

_LONGEST_NAME = 63  # bytes; PostgreSQL cuts off the rest
_CHANGING = {"CREATE", "ALTER", "DROP", "INSERT", "UPDATE", "DELETE", "EXECUTE"}
_DDL = ("CREATE", "ALTER", "DROP", "COMMENT", "GRANT", "REVOKE", "DO")

# Patterns for `lexer.find`.
_NAME = r'(?:"|\w\S*) '
_TABLE = "(?:TABLE|VIEW|INDEX|SEQUENCE) "
_OTHER = "(?:TYPE|DOMAIN|FUNCTION|PROCEDURE|ROUTINE|AGGREGATE) "
_MODIFIERS = "(?:(?:OR REPLACE|UNIQUE|UNLOGGED|MATERIALIZED|FOREIGN|CONSTRAINT) ){0,4}"
_IF = "(?:CONCURRENTLY )?(?:IF (?:NOT )?EXISTS )?"
_UP_TO_ON = r"(?:(?!ON |; )\S+ ){0,200}ON "
_QUALIFIED_TARGET = (
    rf"(?:(?:CREATE|ALTER|DROP) {_MODIFIERS}|COMMENT ON |(?:GRANT|REVOKE) {_UP_TO_ON})"
    rf"(?:{_TABLE}{_IF}|({_OTHER}){_IF}|(?:INDEX|TRIGGER|POLICY) {_UP_TO_ON}|(?<=ON ))"
    rf"(?:ONLY )?(?:{_NAME}, ){{0,200}}({_NAME})\. ({_NAME})?"
)
_CREATED = (
    rf"(?:CREATE {_MODIFIERS}(?:TABLE|VIEW|INDEX|TYPE|DOMAIN|FUNCTION|TRIGGER|POLICY) "
    rf"|ADD (?:CONSTRAINT |COLUMN )?){_IF}({_NAME})(?!\. )"
)
_OTHER_CONDITION = (
    r"(?<!END )IF (?!NOT EXISTS )|(?<!NOT )EXISTS |(?:ELSE|ELSIF|CASE|LOOP|RETURN|EXCEPTION) "
    r"|\) AND |OR (?!REPLACE )|\S*NAME IN "
)
_SCHEMA_COLUMN = r"(?!CURRENT_)(?:\S+_SCHEMA|SCHEMA_?NAME|NSPNAME) "
_SCHEMA_TEST = (
    rf"{_SCHEMA_COLUMN}(?:= ' |LIKE ' |IN \( ' \) )|' = (?:{_NAME}\. )?{_SCHEMA_COLUMN}"
    r"|' : : REGNAMESPACE |TO_REGNAMESPACE \( ' "
)
_NAME_TEST = r"' : : REG(?:CLASS|TYPE|PROC)\S* |TO_REG(?:CLASS|TYPE|PROC)\S* \( ' "


class Intent:
    """The objects that a file's statements name."""

    def __init__(
        self, statements: list[Statement], syntax: lexer.Syntax, system_schemas: frozenset[str]
    ) -> None:
        self.schemas: set[str] = set()  # those that qualify what it creates, alters or drops
        self.tables: set[tuple[str, str]] = set()  # such tables, views, indexes and sequences
        self.promised: set[str] = set()  # what a DO block creates unless it finds it
        self.looks_in: dict[Statement, set[str]] = {}  # see `_schemas_only_tested`
        self._syntax = syntax
        self._system_schemas = system_schemas
        for statement in statements:
            if statement.text.upper().startswith(_DDL):
                self._read(statement)

    def _read(self, statement: Statement) -> None:
        tokens = lexer.code(statement.text, self._syntax)
        if tokens[0].word == "DO":
            tokens = list(self._body(tokens))
            self.promised |= _promised(tokens)
            if schemas := self._schemas_only_tested(tokens):
                self.looks_in[statement] = schemas
        for _, other, (schema,), name in lexer.find(_QUALIFIED_TARGET, tokens):
            if identifier(schema) not in self._system_schemas:
                self.schemas.add(identifier(schema))
                if not other:
                    self.tables.add((identifier(schema), identifier(name[0]) if name else "*"))
        if any(token.word in ("DROP", "RENAME") for token in tokens):
            self.promised.clear()  # this may undo any of them

    def _body(self, block: Tokens) -> Iterator[lexer.Token]:
        """The code of a DO block, with that of the strings that it executes."""
        executing = False
        for body in _strings(block):
            for token in lexer.code(body, self._syntax):
                executing = token.word == "EXECUTE" or (executing and token.word != ";")
                if executing and token.kind == "string":
                    yield from lexer.code(token.value, self._syntax)
                else:
                    yield token

    def _schemas_only_tested(self, block: Tokens) -> set[str]:
        """The schemas in which a block's test looks for something that it does not use there.

        It looks for `public.orders`, say, and then alters the store's own `orders`.
        """
        words = {token.word for token in block}
        if "EXTENSION" in words or words.isdisjoint(_CHANGING):
            return set()
        tested, sought = set(_matched_strings(_SCHEMA_TEST, block)), set(_strings(block))
        for text in _matched_strings(_NAME_TEST, block):
            for schema, name in _qualified_names(lexer.code(text, self._syntax)):
                tested.add(schema)
                sought.add(name)
        used = {schema for schema, name in _qualified_names(block) if name in sought}
        return tested - used - self._system_schemas


def _promised(block: Tokens) -> set[str]:
    """A block with any condition but "if not exists" promises nothing."""
    if any(lexer.find(_OTHER_CONDITION, block)):
        return set()
    created = {identifier(name) for _, (name,) in lexer.find(_CREATED, block)}
    return created.intersection(map(_cut, _strings(block)))


def _qualified_names(tokens: Tokens) -> list[tuple[str, str]]:
    found = lexer.find(rf"{_NAME}\. {_NAME}", tokens)
    return [(identifier(schema), identifier(name)) for ((schema, _, name),) in found]


def _matched_strings(pattern: str, tokens: Tokens) -> list[str]:
    return [text for found in lexer.find(pattern, tokens) for text in _strings(found[0])]


def _strings(tokens: Tokens) -> list[str]:
    return [token.value for token in tokens if token.kind == "string"]


def identifier(token: lexer.Token) -> str:
    """The name that PostgreSQL reads."""
    return _cut(token.value if token.kind == "name" else token.value.lower())


def _cut(name: str) -> str:
    return name.encode()[:_LONGEST_NAME].decode(errors="ignore")
