"""Keeps a process that runs for months from holding memory that it no longer uses."""

import ctypes
import gc


def release() -> None:
    gc.collect()  # left to itself, it lets thousands of passes' cycles pile up
    # glibc gives threads heaps of their own, and keeps each at the most that it ever held.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))
