"""Keeps a process that runs for months from holding memory that it no longer uses."""

import ctypes
import gc

_M_ARENA_MAX = -8


def use_one_heap() -> None:
    """Make all threads share one heap. Call it before any thread starts.

    glibc gives threads heaps of their own. Each pass has new threads, so what outlives one is
    strewn over all those heaps, and each creeps up to the most that any pass has needed.
    """
    _glibc("mallopt", _M_ARENA_MAX, 1)


def release() -> None:
    """Give freed memory back to the system."""
    gc.collect()  # left to itself, it lets thousands of passes' cycles pile up
    _glibc("malloc_trim", ctypes.c_size_t(0))


def _glibc(name: str, *arguments: object) -> None:
    libc = ctypes.CDLL(None)
    if hasattr(libc, "gnu_get_libc_version"):
        getattr(libc, name)(*arguments)
