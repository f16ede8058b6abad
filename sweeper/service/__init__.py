"""Everything that an operator can ask or do, once. The interfaces only parse and render.

An operation takes a `Session`, which says who is acting, and opens its own transactions.
To write, the session needs a role that allows it, and the operation records who did what.
Each module loads on first use, so that a command imports only what it needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
