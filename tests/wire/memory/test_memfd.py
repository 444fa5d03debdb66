"""Shared memory on a Python without `os.memfd_create`, such as conda's."""

import errno
import os
import subprocess
import sys

import pytest

from graphspan.wire.memory import memfd


def test_the_c_library_makes_the_file(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with open(memfd.create("mine"), "rb") as file:
        assert os.readlink(f"/proc/self/fd/{file.fileno()}").startswith("/memfd:mine")
        assert not os.get_inheritable(file.fileno())
    with pytest.raises(OSError) as refused:
        memfd.create("long" * 100)
    assert refused.value.errno == errno.EINVAL


def test_such_a_python_still_shares_memory():
    code = """
import os
vars(os).pop("memfd_create", None)
from graphspan.wire.memory.buffers import CAN_SHARE, Segment
print(CAN_SHARE, Segment.create(4096).size)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True 4096\n"
