"""The `Party`, which holds one part of the joint secret and makes its message for each round.

The keys take three rounds: `commit`, `reveal` and `relinearize`. After that, each decryption takes
one. A party must never publish two versions of one share, so it stores each share in its folder
before returning it.
"""

import functools
import itertools
import os
from typing import Any, NoReturn, Self

import torch

from ringloom.backend import OperationBackend
from ringloom.errors import FormatError, MaterialError, ParameterError, StateError, advice
from ringloom.multiparty import commitments, decryption, galois_keys, public_key, relinearization
from ringloom.multiparty.combining import share_check
from ringloom.multiparty.journal import Journal
from ringloom.multiparty.messages import Messages, Round, opened_message, received, write_message
from ringloom.multiparty.randomness import PartySecrets
from ringloom.multiparty.ring import Polynomial, Ring
from ringloom.multiparty.session import (
    Session,
    as_party_name,
    as_session,
    expect_contents,
    joint_record,
)
from ringloom.multiparty.share_ledger import ShareLedger
from ringloom.serialization import load_value, to_bytes
from ringloom.serialization.atomic import sync_folder
from ringloom.serialization.container import Writer, reading
from ringloom.serialization.paths import PathLike, as_path
from ringloom.serialization.sources import name_of
from ringloom.values.keys import PublicKey
from ringloom.values.sampling import SEED_BYTES

# The names of the records in a party's folder.
_SECRET, _KEY_SHARE, _PUBLIC_KEY = "secret", "key-share", "public-key"
_COMMITMENTS, _RELINEARIZATION = "commitments", "relinearization-share"


class Party:
    """One holder of a part of the joint secret.

    `Party.join` makes a new party, with its state in a folder, and `Party(folder)` opens that
    again. Guard the folder as you would a secret key, and never use two copies of it. The
    session's CKKS parameters must meet `security_bits`. The arithmetic runs on `backend`, or on the
    installed plugins if that is None, and on `device`.

    The keys take three rounds, each of which returns a message to send to all the other parties:

    ```python
    commitments = [party.commit() for party in parties]
    key_shares = [party.reveal(commitments) for party in parties]
    last_shares = [party.relinearize(key_shares) for party in parties]
    public_key, keys = joint_keys(session, commitments + key_shares + last_shares)
    ```

    `reveal` and `relinearize` take the previous round's messages from all parties, this party
    included, as bytes or paths. Repeating a round, even after a crash, returns the same bytes.

    `session` is the party's Session, and `name` is the party's name in that Session.
    """

    def __init__(
        self,
        folder: PathLike,
        *,
        security_bits: int | None = 128,
        backend: OperationBackend | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self._journal = Journal(as_path(folder))
        if _SECRET not in self._journal:
            remedy = advice(python="Party.join", command="`ringloom joint commit`")
            raise ParameterError(f"{name_of(folder)} holds no party's state. {remedy} makes it")
        with reading(self._journal.folder / _SECRET) as reader:
            expect_contents(reader, "party's secret")
            data, seed = reader.record.get("session_file", bytes), reader.record.get("seed", bytes)
            if len(seed) != SEED_BYTES:
                raise FormatError(f"a party's seed has {SEED_BYTES} bytes, found {len(seed)}")
            self.session = Session(data, security_bits=security_bits, max_client_bytes=None)
            self.name = as_party_name(self.session, reader.record.get("sender", str))
        self._secrets = PartySecrets(Ring(self.session.interface.config, backend, device), seed)
        self._ledger = ShareLedger(self._journal, self.session, self.name)

    @classmethod
    def join(
        cls,
        session: Session,
        name: str,
        folder: PathLike,
        *,
        backend: OperationBackend | None = None,
        device: torch.device | str = "cpu",
    ) -> Self:
        """Join `session` as the party `name`, and return that Party.

        This makes `folder` and a new secret in it. If the same party has already joined this
        session with that folder, its secret is kept. A folder of another party or session is
        refused. `backend` and `device` are as for `Party`.
        """
        name, path = as_party_name(as_session(session), name), as_path(folder)
        path.mkdir(0o700, exist_ok=True)
        sync_folder(path.parent)
        journal = Journal(path)
        if _KEY_SHARE in journal and _SECRET not in journal:
            raise StateError(
                f"{name_of(folder)} has a party's records but has lost its secret. Put the file "
                f"{_SECRET!r} back, or start a new session in another folder"
            )
        fields = {"session_file": session.to_bytes(), "sender": name}
        record = joint_record(session.interface.config, "party's secret") | fields
        secret = Writer().finish(record | {"seed": os.urandom(SEED_BYTES)})
        journal.record(_SECRET, secret.to_bytes)
        # The session's parameters have already met the caller's level of security.
        party = cls(path, security_bits=None, backend=backend, device=device)
        if (party.session.identifier, party.name) != (session.identifier, name):
            raise StateError(
                f"{name_of(folder)} already holds {party}. Each party needs a folder of its own "
                "for each session"
            )
        return party

    @property
    def released(self) -> int:
        """The number of releases spent: the results for which this party has made its shares."""
        return self._ledger.released

    def commit(self) -> bytes:
        """Round 1: make this party's share of every key, and return a message with its hash."""
        self._journal.record(_KEY_SHARE, self._new_key_share)
        return self._message(Round.COMMITMENT, digests=[self._own_commitment()])

    def reveal(self, messages: Messages) -> bytes:
        """Round 2: take every party's commitment, and return the message with the key share.

        A party reveals its share for one set of commitments only, and refuses any other set later.
        """
        own = self._own_commitment()
        with received(self.session, messages, Round.COMMITMENT) as (commitment_messages,):
            digests = commitments.committed_digests(commitment_messages)
            own_index = self.session.parties.index(self.name)
            if digests[own_index] != own:
                raise StateError(
                    f"{commitment_messages[own_index]} is not the one that this party made"
                )
        # Only the first call's commitments are ever recorded, so the comparison below catches a
        # later call with different ones.
        self._journal.record(_COMMITMENTS, lambda: self._message(Round.COMMITMENT, digests=digests))
        if name := commitments.first_difference(self.session.parties, digests, self._commitments()):
            raise StateError(
                f"{self.name!r} has already revealed its share for another commitment from "
                f"{name!r}. Give the earlier commitment, or start a new session"
            )
        return self._journal.record(_KEY_SHARE, self._new_key_share)

    def relinearize(self, messages: Messages) -> bytes:
        """Round 3: take every party's key share, and return this party's last message.

        The message holds the second share of the relinearization key. It also confirms which
        commitments the party saw, so it must be sent even if the model needs no such key. This
        round also stores the joint public key, for `public_key`.
        """
        digests = self._commitments()
        with received(self.session, messages, Round.KEY_SHARE) as (key_shares,):
            commitments.check_key_shares(key_shares, digests)

            def new_public_key() -> bytes:
                key = public_key.combine(self.session, self._secrets.ring, key_shares)
                key.key_id = commitments.joint_key_id(digests)
                return to_bytes(key)

            def new_share() -> bytes:
                share = relinearization.make_second_share(self.session, self._secrets, key_shares)
                return self._message(Round.RELINEARIZATION, share.items(), digests=digests)

            self._journal.record(_PUBLIC_KEY, new_public_key)
            return self._journal.record(_RELINEARIZATION, new_share)

    def public_key(self) -> PublicKey:
        """Return the joint public key, which this party computed for itself in `relinearize`."""
        self._require(_PUBLIC_KEY, "relinearize")
        path, device = self._journal.folder / _PUBLIC_KEY, self._secrets.ring.device
        key: PublicKey = load_value(path, device=device, security_bits=None)
        return key

    def decryption_share(self, result: Any, *, to: str | None = None) -> bytes:
        """Return a message with this party's share for decrypting `result`.

        `result` is what the model's `run` returned. By default, anyone who has all the shares can
        read it, with `multiparty.decrypt`. With `to`, only the party of that name can, with
        `Party.decrypt`. The receiver of a result cannot be changed later.

        A release is the decryption of what one run returned, and a model from
        `fc.lower(releases=n)` allows n of them. A result that is new to this party spends one, and
        is refused if none is left.
        """
        receiver = None if to is None else as_party_name(self.session, to)
        if receiver == self.name:
            remedy = advice(python="Party.decrypt", command="`ringloom joint decrypt --state`")
            raise ParameterError(
                f"{self.name!r} is the receiver, so it must not send a share: anyone could then "
                f"read the result. Give the other parties' shares to {remedy}"
            )
        reply = self._reply(result)
        shares = self._shares(reply, receiver).items()
        return self._message(Round.DECRYPTION, shares, digests=[reply.digest], receiver=receiver)

    def decrypt(self, result: Any, shares: Messages) -> Any:
        """Decrypt `result` to tensors, given the `shares` that the others made for this party.

        This party adds its own share in private. Like any other share, it spends a release and has
        the extra noise that hides the party's secret, so the tensors may be shown to others.
        """
        reply = self._reply(result)
        check = share_check(reply, self.name)
        incoming = received(self.session, shares, Round.DECRYPTION, without=self.name, check=check)
        with incoming as (messages,):
            own = self._shares(reply, self.name)

            def shares_of(part: decryption.ResultPart) -> list[Polynomial]:
                others = (message.polynomial(part.name, part.c1.type) for message in messages)
                return [own[part.name], *others]

            return reply.decode(self._secrets.ring, shares_of)

    def __repr__(self) -> str:
        return f"<Party {self.name!r} of session {self.session.identifier[:16]}>"

    def __reduce__(self) -> NoReturn:
        raise MaterialError(
            "a Party cannot be pickled, so that its secret never leaves by accident. Open its "
            "folder with Party(folder)"
        )

    def _message(self, round: Round, *polynomials: Any, **fields: Any) -> bytes:
        return write_message(self.session, round, self.name, *polynomials, **fields)

    def _new_key_share(self) -> bytes:
        """Return the second round's message, which has this party's first share of every key."""
        polynomials = itertools.chain(
            public_key.make_share(self.session, self._secrets).items(),
            relinearization.make_first_share(self.session, self._secrets).items(),
            galois_keys.make_shares(self.session, self._secrets),
        )
        return self._message(Round.KEY_SHARE, polynomials)

    def _own_commitment(self) -> bytes:
        """Return the checksum of this party's key share message."""
        self._require(_KEY_SHARE, "commit")
        with opened_message(self.session, self._journal.folder / _KEY_SHARE) as key_share:
            return key_share.digest

    def _commitments(self) -> list[bytes]:
        """Return the commitments for which this party revealed its key share."""
        self._require(_COMMITMENTS, "reveal")
        with opened_message(self.session, self._journal.folder / _COMMITMENTS) as record:
            return record.digests

    def _reply(self, result: Any) -> decryption.Reply:
        """Return `result` as a Reply, if it came from the model and is under the joint key."""
        self._require(_RELINEARIZATION, "relinearize")
        key_id = commitments.joint_key_id(self._commitments())
        return decryption.Reply(self.session.interface, result, key_id)

    def _shares(self, reply: decryption.Reply, receiver: str | None) -> dict[str, Polynomial]:
        """Return this party's share of each ciphertext in `reply`, by the ciphertext's name."""
        make = functools.partial(decryption.make_share, self.session.interface, self._secrets)
        return self._ledger.shares_of(reply, receiver, make)

    def _require(self, record: str, step: str) -> None:
        """Raise unless the folder has `record`, which the method named `step` writes."""
        if record not in self._journal:
            raise StateError(
                f"{self.name!r} has not done the step `{step}` yet. The order is commit, reveal, "
                "relinearize, and then decryption"
            )
