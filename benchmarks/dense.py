"""Dense least squares"""

from benchmarks.common import SHAPES, dense_data, speed_header
from benchmarks.peers import LIBRARIES, compare, normal_equations


def run(quick):
    libraries = dict(list(LIBRARIES.items())[: 1 if quick else None])
    speed_header()
    for shape in SHAPES:
        compare("{:,} × {:,}".format(*shape), libraries | {"NumPy": normal_equations}, *dense_data(*shape))
