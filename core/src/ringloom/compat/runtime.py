"""The Ringloom objects behind one CryptoContext, which its plaintexts and ciphertexts share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ringloom.backend import OperationBackend
from ringloom.compat import parameters
from ringloom.compat.levels import LevelRules
from ringloom.compat.options import CKKSDataType, power_of_two
from ringloom.eager import Engine
from ringloom.errors import NotSupportedError, ParameterError
from ringloom.execution import Residency


class Runtime:
    """The parameters, Engine and device with which a CryptoContext computes.

    - `options` are the values of OpenFHE's `CCParams`, by name, and `config` is the Ringloom
      parameters that were chosen for them.
    - `levels` has the rules by which OpenFHE would count levels under these options.
    - `is_real` tells whether the data type is `REAL`, and not `COMPLEX`.
    - `residency` keeps values within memory budgets. It comes from the backend's `workspace`. Only
      `compat.fideslib` supplies a Residency, so in `compat.openfhe` this is None.
    """

    def __init__(
        self,
        options: Mapping[str, Any],
        device: torch.device | str,
        workspace: Mapping[str, Any] | None,
    ) -> None:
        self.options = dict(options)
        self.device = torch.device(device)
        self.config = parameters.config_for(options)
        self.engine = Engine(self.config, backend=OperationBackend(workspace=workspace))
        self.residency: Residency | None = (workspace or {}).get("residency")
        self.levels = LevelRules(
            options["ScalingTechnique"], self.config.max_depth, parameters.composite_degree(options)
        )
        self.is_real = options["CKKSDataType"] is CKKSDataType.REAL

    @property
    def batch_size(self) -> int:
        """The number of slots that a plaintext has by default."""
        return int(self.options["BatchSize"] or self.config.num_slots)

    def is_compatible(self, other: "Runtime") -> bool:
        """Tell whether the values and keys of `other` can be used here."""
        ours = (self.config, self.levels, self.is_real)
        return ours == (other.config, other.levels, other.is_real)

    def as_slot_count(self, slots: int) -> int:
        """Check a caller's number of slots, and return it. Zero stands for the batch size."""
        count = power_of_two(slots, "slots") or self.batch_size
        if count > self.config.num_slots:
            raise ParameterError(
                f"slots must be at most the ring's {self.config.num_slots}, found {count}"
            )
        return count

    def as_data_type(self, values: Any) -> Any:
        """Return `values` in the context's data type. Under `REAL`, refuse imaginary parts."""
        if not self.is_real:
            return values
        if np.iscomplexobj(values) and np.any(np.imag(values)):
            raise ParameterError("imaginary parts need SetCKKSDataType(COMPLEX)")
        return np.real(values)

    def require_residency(self) -> Residency:
        """Return the Residency, for a call that only `compat.fideslib` supports."""
        if self.residency is None:
            raise NotSupportedError(
                "offloading needs a context from ringloom.compat.fideslib, and is not available "
                "in one from ringloom.compat.openfhe"
            )
        return self.residency
