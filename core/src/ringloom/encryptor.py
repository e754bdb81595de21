"""Encrypts the inputs of a compiled Program, with the public key or with the secret one."""

from abc import ABC, abstractmethod
from typing import Any

from ringloom.backend import OperationBackend
from ringloom.config import CkksConfig
from ringloom.eager import Engine
from ringloom.errors import MaterialError, ParameterError, advice
from ringloom.ir import Interface
from ringloom.ir.interface_checks import MAX_CLIENT_BYTES, check_interface
from ringloom.ir.states import block_for, input_tag, input_type
from ringloom.progress import with_progress
from ringloom.values.keys import PublicKey, SecretKey
from ringloom.values.slots import Ciphertext
from ringloom.values.sparse import Floats
from ringloom.values.storage import Resident
from ringloom.values.types import CiphertextType
from ringloom.values.value import check_kind


class InputEncryption(ABC):
    """What a Client and an Encryptor share: a checked Interface, and `encrypt`."""

    def __init__(
        self,
        interface: Interface | None,
        security_bits: int | None,
        backend: OperationBackend | None,
    ) -> None:
        if not (
            isinstance(interface, Interface) and any(p.type for p in interface.inputs.values())
        ):
            wanted = advice(
                python="the `interface` of a Compilation from fc.lower(fc.capture(...))",
                command="the interface of a compiled model",
            )
            raise ParameterError(f"expected {wanted}, found {interface!r}")
        self.interface = interface
        config = CkksConfig.parse(interface.config.dumps(), security_bits=security_bits)
        check_interface(interface)
        self._engine = Engine(config, backend=backend)

    def encrypt(self, /, *tensors: Any, **named: Any) -> Any:
        """Take all encrypted inputs in order, and return a ciphertext, or a tuple of several.

        Or take any of them by name, and return a dict for `run(**...)`. A tensor of another shape,
        or beyond the range that was compiled for, is refused.
        """
        names = [name for name, port in self.interface.inputs.items() if port.is_encrypted]
        if tensors and named:
            raise ParameterError("encrypt: give the inputs in order or by name, and not both")
        if not (named.keys() <= set(names) if named else len(tensors) == len(names)):
            found = list(named) if named else f"{len(tensors)} tensors"
            raise ParameterError(
                f"encrypt: expected the encrypted inputs {names}, found {found}. Public inputs go "
                "straight to run"
            )
        given = named or dict(zip(names, tensors, strict=True))
        ports = self.interface.inputs
        arrays = {n: ports[n].admit(value, f"encrypt: input {n!r}") for n, value in given.items()}
        rows = {name: len(array) for name, array in arrays.items() if ports[name].is_table}
        if len(set(rows.values())) > 1:
            raise ParameterError(f"encrypt: the tables need equally many rows, found {rows}")
        encrypted = {name: self.encrypt_array(name, array) for name, array in arrays.items()}
        if named:
            return encrypted
        results = tuple(encrypted.values())
        return results if len(results) > 1 else results[0]

    @property
    @abstractmethod
    def _encryption_key(self) -> PublicKey | SecretKey: ...

    def encrypt_array(self, name: str, array: Floats) -> Ciphertext:
        interface, port = self.interface, self.interface.inputs[name]
        slots = interface.config.num_slots
        if port.is_table:
            result = self._encrypt_table(name, array)
        else:
            if interface.blocks:
                message = interface.blocks[0].message(port, array, 0, slots)
            else:
                message = port.to_slots(array, slots)
            result = self._encrypt_message(name, message, input_type(interface, name))
        result.packing = input_tag(interface, name)
        result.purpose = interface.input_purposes[name]
        return result

    def _encrypt_table(self, name: str, table: Floats) -> Ciphertext:
        """One ciphertext is made at a time, so that only the result is as large as the table."""
        port, config, key = self.interface.inputs[name], self._engine.config, self._encryption_key
        block = block_for(self.interface, len(table))
        state = input_type(self.interface, name, len(table))
        if (nbytes := state.nbytes(config)) > MAX_CLIENT_BYTES:
            raise ParameterError(
                f"encrypt: {len(table):,} rows of input {name!r} would take {nbytes:,} bytes, and "
                f"the limit is {MAX_CLIENT_BYTES:,}. Encrypt the table in several parts"
            )
        allocate = self._engine.backend.registry.serving(key.device)[0].allocate
        data = allocate(state.shape(config), config.dtype, key.device, False)
        seeds: list[bytes] = []
        for number in with_progress(range(block.count(len(table))), "encrypting"):
            for part, message in enumerate(block.message(port, table, number, config.num_slots)):
                ciphertext = self._encrypt_message(name, message, state)
                data[:, number, part] = ciphertext.data
                seeds += ciphertext.seeds
        return Ciphertext(config, state, Resident(data), key.key_id, tuple(seeds), rows=len(table))

    def _encrypt_message(self, name: str, message: Floats, state: CiphertextType) -> Ciphertext:
        try:
            return self._engine.encrypt_message(
                message, self._encryption_key, depth=state.depth, scale=state.scale
            )
        except ParameterError as error:  # only samples give parameters less room than the bound
            raise ParameterError(
                f"encrypt: input {name!r} has a value of magnitude {abs(message).max():.3g}, "
                "which its bound allows but the parameters do not hold, as they were chosen for "
                "the samples. Compile with samples more like this input, or with none"
            ) from error


class Encryptor(InputEncryption):
    """Encrypts inputs for the Client that made `public_key`, and can decrypt nothing.

    The parameters must meet `security_bits`. Ciphertexts are made on the key's device.
    """

    def __init__(
        self,
        interface: Interface | None,
        public_key: PublicKey,
        *,
        security_bits: int | None = 128,
        backend: OperationBackend | None = None,
    ) -> None:
        super().__init__(interface, security_bits, backend)
        if not isinstance(public_key, PublicKey):
            maker = advice(python="client.public_key()", command="`ringloom keygen --public-key`")
            raise MaterialError(
                f"Encryptor: expected the public key from {maker}, found "
                f"{type(public_key).__name__}"
            )
        check_kind(self._engine.config, "Encryptor", public_key, PublicKey)
        if not _allows_public_key(self.interface):
            raise ParameterError(
                "this model's error bound holds only for inputs that are encrypted with the secret "
                "key, as the public key adds more noise. Its author must lower it again, with a "
                "larger scale if the parameters are given"
            )
        self.public_key = public_key

    def __repr__(self) -> str:
        return f"<Encryptor of {self.interface}>"

    @property
    def _encryption_key(self) -> PublicKey:
        return self.public_key


def _allows_public_key(interface: Interface) -> bool:
    """Every forecast covers the public key for an input in the layout of `encrypt_message`."""
    names = (name for name, port in interface.inputs.items() if port.is_encrypted)
    is_plain = not any(input_tag(interface, name) for name in names)
    return interface.covers_public_key or interface.error_bound is None or is_plain
