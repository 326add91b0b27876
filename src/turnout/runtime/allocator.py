"""Tunes glibc's allocator for a process that makes and drops large buffers all the time."""

import ctypes
from typing import Final

_M_TRIM_THRESHOLD: Final = -1
_M_MMAP_THRESHOLD: Final = -3


def reuse_buffers(largest_bytes: int, kept_bytes: int) -> None:
    """By default glibc gives each buffer back to the kernel, and the next one is then faulted in page by page."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, largest_bytes)
        mallopt(_M_TRIM_THRESHOLD, kept_bytes)
