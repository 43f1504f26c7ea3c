import os
import platform
import subprocess
import sys

import pytest

LIBC, VERSION = platform.libc_ver()
FAULTS = """
import resource, torch, kaug_hf
def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    [torch.ones(10 << 20) for _ in range(3)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
print(min(faults() for _ in range(8)))
"""


@pytest.mark.skipif(LIBC != "glibc" or VERSION < "2.36", reason="needs a glibc that keeps 40 MB blocks")
def test_freed_activations_are_reused():
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MALLOC_", "GLIBC_"))}
    assert int(subprocess.check_output([sys.executable, "-c", FAULTS], env=env)) < 10
