"""What tests need that depends on the operating system."""

import ctypes
import mmap
import sys

import pytest

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such thing")


def protect_page(address, readable=False):
    """It can no longer be written."""
    page = ctypes.c_void_p(address), ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        no_access, read_only, former = 1, 2, ctypes.c_uint32()
        assert ctypes.windll.kernel32.VirtualProtect(*page, read_only if readable else no_access, ctypes.byref(former))
    else:
        assert ctypes.CDLL(None).mprotect(*page, mmap.PROT_READ if readable else 0) == 0
