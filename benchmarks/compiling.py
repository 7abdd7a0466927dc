"""The first large fit of a process, with and without compiled kernels on disk"""

import os
import subprocess
import sys
import tempfile

from benchmarks.common import header, row

PROGRAM = """
import sys, time, downslope
from benchmarks.common import dense_data
X, y = dense_data(*map(int, sys.argv[1:]))
began = time.perf_counter()
assert downslope.fit(X, y).converged
print(time.perf_counter() - began)
"""


def first_fit(shape, cache):
    command = [sys.executable, "-c", PROGRAM, *map(str, shape)]
    return float(subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}))


def run(quick):
    header("Rows × columns", "After installation, seconds", "In later processes")
    for shape in (1_000_000, 8), (10_000, 500):
        with tempfile.TemporaryDirectory() as cache:
            row("{:,} × {:,}".format(*shape), *(f"{first_fit(shape, cache):.1f}" for _ in range(2)))
