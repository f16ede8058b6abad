"""Databases: connections, the differences between dialects, tables as found, and their times."""

import lazy_loader

# The public API hands these out whole.
_MODULES = ["large_objects", "lexer", "relations", "samples", "side_effects", "sql"]
__getattr__, _, _ = lazy_loader.attach(__name__, submodules=_MODULES)
