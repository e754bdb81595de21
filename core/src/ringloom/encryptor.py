"""Encryption of a compiled Program's inputs: `Encryptor`, and its common base with `Client`.

The Program's Interface has a port for each input, which gives the tensor's shape, its range of
values and its layout in the slots. A table is an input with any number of rows. Its rows are
encrypted in groups, which are called blocks.
"""

from abc import ABC, abstractmethod
from typing import Any

from ringloom.backend import OperationBackend
from ringloom.config import CkksConfig
from ringloom.eager import Engine
from ringloom.errors import MaterialError, ParameterError, advice
from ringloom.ir import Interface
from ringloom.ir.ciphertext_types import block_for, input_tag, input_type
from ringloom.ir.interface_checks import MAX_CLIENT_BYTES, check_interface
from ringloom.progress import with_progress
from ringloom.values.keys import PublicKey, SecretKey
from ringloom.values.slots import Ciphertext
from ringloom.values.sparse import Floats
from ringloom.values.storage import Resident
from ringloom.values.types import CiphertextType
from ringloom.values.value import check_kind


class InputEncryption(ABC):
    """Checks an Interface and encrypts its inputs, as the base of `Client` and `Encryptor`.

    A subclass supplies the key, which is the secret key or the public one.
    """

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
        """Encrypt tensors as inputs of the Program.

        Given all the encrypted inputs in order, it returns one ciphertext, or a tuple if there are
        several. Given any of them by name, it returns a dict to pass as keywords to the
        executable's `run`. Public inputs, which are not encrypted, go straight to `run`.

        A tensor raises a ParameterError if it lacks the shape that its input was compiled for, or
        has a value outside that input's range.
        """
        names = [name for name, port in self.interface.inputs.items() if port.is_encrypted]
        if tensors and named:
            raise ParameterError("encrypt: give the inputs in order or by name, and not both")
        are_expected = named.keys() <= set(names) if named else len(tensors) == len(names)
        if not are_expected:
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
    def _encryption_key(self) -> PublicKey | SecretKey:
        """The key with which inputs are encrypted."""

    def encrypt_array(self, name: str, array: Floats) -> Ciphertext:
        """Encrypt `array` as the input `name`. The caller must have checked it with `Port.admit`.

        The ciphertext's `packing` identifies its slot layout, and its `purpose` names this input.
        """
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
        """Return `table` as a batch of ciphertexts, with the batch axes `[block, ciphertext]`.

        The ciphertexts are made one at a time and copied into the result, so that no temporary is
        as large as the whole encrypted table.
        """
        port, config, key = self.interface.inputs[name], self._engine.config, self._encryption_key
        block = block_for(self.interface, len(table))
        value_type = input_type(self.interface, name, len(table))
        if (nbytes := value_type.nbytes(config)) > MAX_CLIENT_BYTES:
            raise ParameterError(
                f"encrypt: {len(table):,} rows of input {name!r} would take {nbytes:,} bytes, and "
                f"the limit is {MAX_CLIENT_BYTES:,}. Encrypt the table in several parts"
            )
        allocate = self._engine.backend.registry.serving(key.device)[0].allocate
        data = allocate(value_type.shape(config), config.dtype, key.device, False)
        seeds: list[bytes] = []
        for number in with_progress(range(block.count(len(table))), "encrypting"):
            for part, message in enumerate(block.message(port, table, number, config.num_slots)):
                ciphertext = self._encrypt_message(name, message, value_type)
                data[:, number, part] = ciphertext.data
                seeds += ciphertext.seeds
        return Ciphertext(
            config, value_type, Resident(data), key.key_id, tuple(seeds), rows=len(table)
        )

    def _encrypt_message(
        self, name: str, message: Floats, value_type: CiphertextType
    ) -> Ciphertext:
        try:
            return self._engine.encrypt_message(
                message, self._encryption_key, depth=value_type.depth, scale=value_type.scale
            )
        except ParameterError as error:
            # The input is within its declared range. So it can be too large for the parameters only
            # if they were chosen from samples whose values were smaller than that range allows.
            raise ParameterError(
                f"encrypt: input {name!r} has a value of magnitude {abs(message).max():.3g}, "
                "which is within its declared range but too large for the CKKS parameters, since "
                "those were chosen for samples with smaller values. Compile with samples more like "
                "this input, or with none"
            ) from error


class Encryptor(InputEncryption):
    """Encrypts the inputs of a compiled Program with a public key, and can decrypt nothing.

    It serves data owners who must not hold the secret key.

    - `interface` is the `interface` of a lowered Compilation.
    - `public_key` comes from `Client.public_key()` or `multiparty.joint_keys`. Ciphertexts are made
      on its device.
    - `security_bits` is the security level that the parameters must meet. None skips the check.
    - `backend` is the `OperationBackend` that runs the encryption. By default it chooses among the
      installed plugins.

    `interface` and `public_key` are kept as attributes.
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
                "key, as the public key adds more noise. Encrypt with the Client, or lower the "
                "model again with no config, so that the compiler allows for that noise. If you "
                "choose the parameters yourself, give them a larger scale"
            )
        self.public_key = public_key

    def __repr__(self) -> str:
        return f"<Encryptor of {self.interface}>"

    @property
    def _encryption_key(self) -> PublicKey:
        return self.public_key


def _allows_public_key(interface: Interface) -> bool:
    """Tell whether the interface's error bound holds for inputs encrypted with the public key.

    The public key adds more noise than the secret key. The bound allows for that noise if
    `covers_public_key` is set. It also does if all encrypted inputs have the layout of
    `encrypt_message`, since the compiler always assumes the public key for those. The result is
    also true for an interface with no error bound.
    """
    names = (name for name, port in interface.inputs.items() if port.is_encrypted)
    has_default_layouts = not any(input_tag(interface, name) for name in names)
    return interface.covers_public_key or interface.error_bound is None or has_default_layouts
