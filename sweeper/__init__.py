"""Sweeper's public API: what the author of a kind or a hook imports.

Names load when first used, so that the command line starts quickly. `__init__.pyi` lists them,
for type checkers and for the loader alike.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
