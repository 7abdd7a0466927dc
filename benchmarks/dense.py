"""Dense least squares"""

import warnings
from functools import partial

import numpy as np

from benchmarks.common import SHAPES, Reference, dense_data, header, race, row
from benchmarks.peers import LIBRARIES, normal_equations, ours


def run(quick):
    warnings.simplefilter("ignore")  # the peers warn of ill-conditioning; the error column shows what came of it
    libraries = dict(list(LIBRARIES.items())[: 1 if quick else None])
    contestants = {"downslope": ours, **libraries, "NumPy normal equations": normal_equations}
    header("Rows × columns", "Contestant", "Seconds", "Time over downslope's", "Error")
    for shape in SHAPES:
        X, y = dense_data(*shape)
        reference = Reference(X, y)
        entries = {name: partial(contestant, X, y) for name, contestant in contestants.items()}
        results = race(entries | {"one read of X": partial(np.dot, X.ravel(), X.ravel())})
        for name, (seconds, answer) in results.items():
            error = f"{reference.error(*answer):.0e}" if name in entries else ""
            row("{:,} × {:,}".format(*shape), name, f"{seconds:.3f}", f"{seconds / results['downslope'][0]:.2f}", error)
