"""Regression by gradient descent: nothing to tune, right in any units, and it shows its work."""

from importlib import import_module
from typing import TYPE_CHECKING

from downslope.messages import ConvergenceWarning, InputError

if TYPE_CHECKING:
    from downslope.api.check import Check, check
    from downslope.api.derive import Derivation, derive
    from downslope.api.fit import Fit, load
    from downslope.api.fitting import fit
    from downslope.api.minimize import Minimization, minimize

__all__ = [
    "Check",
    "ConvergenceWarning",
    "Derivation",
    "Fit",
    "InputError",
    "Minimization",
    "check",
    "derive",
    "fit",
    "load",
    "minimize",
]

# Each name loads its module on first use, so that a program pays only for the parts that it calls.
_HOMES = {
    "fit": "fitting",
    "Fit": "fit",
    "load": "fit",
    "derive": "derive",
    "Derivation": "derive",
    "check": "check",
    "Check": "check",
    "minimize": "minimize",
    "Minimization": "minimize",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'downslope' has no attribute {name!r}")
    return getattr(import_module(f"downslope.api.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
