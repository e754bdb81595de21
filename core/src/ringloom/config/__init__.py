"""CKKS parameters: the ring, its chain of primes, and the checks of their security.

Start with `parameters.py`, which defines `CkksConfig`. `chain.py` searches for the primes, which it
takes from `primes.py`, within the limits of `security.py`. `bootstrap_plan.py` sizes the extra
primes that a bootstrap needs. `arguments.py` validates numbers that users pass, for all of
Ringloom.
"""

from ringloom.config.parameters import CkksConfig
from ringloom.config.presets import Preset

__all__ = ["CkksConfig", "Preset"]
