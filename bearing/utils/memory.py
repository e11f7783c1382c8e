"""Tune glibc's allocator to reuse freed memory instead of returning it to the operating system."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def reuse_freed_memory() -> None:
    """Disable mmap and trimming, which make every training step incur page faults for its large tensors."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def raise_mmap_threshold() -> None:
    """Allocate and free 16 MiB, which raises glibc's dynamic mmap threshold so that smaller blocks are reused."""
    bytes(2**24)
