"""Databases: connections, the differences between dialects, tables as found, and their times."""

import lazy_loader

# The public API hands these two out whole.
__getattr__, _, _ = lazy_loader.attach(__name__, submodules=["relations", "sql"])
