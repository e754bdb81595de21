"""Takes several parties through the rounds of a session, in one process."""

import functools
from dataclasses import dataclass

import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.ir.structure import leaves
from ringloom.multiparty import Party, Session, decrypt, joint_keys
from support.compiling import lowered, toy, uniform
from support.files import TOY

WEIGHTS = torch.linspace(-1, 1, 18, dtype=torch.float64).view(3, 6)


def model(x, y):
    """Needs the relinearization key and some rotation keys, and has two results."""
    return {"scores": WEIGHTS @ (x * y), "sum": x + y}


def joint_toy():
    return toy(2, scale_bits=60)


@functools.cache
def compiled(parties=3, releases=2, function=model):
    return lowered(function, (6,), (6,), config=joint_toy(), parties=parties, releases=releases)


def names(count):
    return [chr(ord("A") + number) for number in range(count)]


def new_session(interface):
    return Session.start(interface, names(interface.parties), **TOY)


def joined(session, folder, **options):
    folder.mkdir(exist_ok=True)
    return [Party.join(session, name, folder / name, **options) for name in session.parties]


@dataclass
class Consortium:
    """Parties that have made their keys. `rounds` has the messages of the three rounds."""

    compilation: fc.Compilation
    session: Session
    parties: list[Party]
    rounds: list[list[bytes]]
    public_key: fh.PublicKey
    keys: fh.EvaluationKeys
    options: dict

    @classmethod
    def formed(cls, compilation, folder, interface=None, **options):
        session = new_session(interface or compilation.interface)
        parties = joined(session, folder, **options)
        commitments = [party.commit() for party in parties]
        key_shares = [party.reveal(commitments) for party in parties]
        second_shares = [party.relinearize(key_shares) for party in parties]
        keys = joint_keys(session, commitments + key_shares + second_shares, **options)
        rounds = [commitments, key_shares, second_shares]
        return cls(compilation, session, parties, rounds, *keys, options)

    def encrypt(self, *tensors):
        tensors, backend = tensors or (uniform(6), uniform(6)), self.options["backend"]
        encryptor = fh.Encryptor(self.session.interface, self.public_key, backend=backend, **TOY)
        return leaves(encryptor.encrypt(*tensors))

    def run(self, *tensors):
        return self.executable.run(*self.encrypt(*tensors))

    @functools.cached_property
    def executable(self):
        return fh.Server(self.compilation, **self.options).with_keys(self.keys)

    def shares(self, result, to=None):
        return [party.decryption_share(result, to=to) for party in self.parties if party.name != to]

    def open(self, result):
        return decrypt(self.session, result, self.shares(result), **self.options)

    def secret_of(self, parties):
        """Return the sum of these parties' secrets, which only a test may ever hold."""
        secrets = [party._secrets.secret_key for party in parties]
        primes = torch.tensor(secrets[0].type.primes)[:, None]
        total = sum(secret.data for secret in secrets) % primes
        return secrets[0].with_data(total.to(secrets[0].data.dtype))
