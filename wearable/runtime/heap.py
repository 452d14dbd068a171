"""Heap settings that reduce the resident memory of a live run."""

import ctypes
import platform

_M_ARENA_MAX = -8
"""The mallopt(3) parameter, from glibc's malloc.h."""


def limit_malloc_arenas() -> None:
    """Use one malloc arena. By default glibc gives each thread its own, and each would retain several frames."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
