"""A party's record of its decryption shares, which limits how many results it helps decrypt."""

import itertools
from collections.abc import Callable

from ringloom.errors import StateError
from ringloom.multiparty.decryption import Reply, ResultPart
from ringloom.multiparty.journal import Journal
from ringloom.multiparty.messages import Message, Round, opened_message, write_message
from ringloom.multiparty.ring import Polynomial
from ringloom.multiparty.session import Session


class ShareLedger:
    """Records the decryption shares of the party `name`, and enforces its limit on releases.

    A release is the decryption of one reply, which is all the results of one run. The flooding
    noise, which hides the party's secret in its shares, is sized for `interface.releases` releases.
    The ledger keeps two kinds of record in the journal:

    - `release-N` says which reply the N-th release was, and for which receiver.
    - `share-HASH` holds the share for the ciphertext whose c1 has that hash, and the share's
      receiver.

    A release is recorded before any of its shares is made, and a share before it is returned.
    """

    def __init__(self, journal: Journal, session: Session, name: str) -> None:
        self._journal, self._session, self._name = journal, session, name

    @property
    def released(self) -> int:
        """The number of releases that have been recorded."""
        return next(n for n in itertools.count() if f"release-{n}" not in self._journal)

    def shares_of(
        self, reply: Reply, receiver: str | None, make: Callable[[ResultPart], Polynomial]
    ) -> dict[str, Polynomial]:
        """Return the share of each ciphertext in `reply`, by the ciphertext's name.

        A share is read from its record if there is one, and otherwise computed by `make` and
        recorded. A reply that is new spends a release. A `receiver` of None stands for all parties.
        """
        recorded = [part for part in reply.parts.values() if f"share-{part.name}" in self._journal]
        # Existing shares are checked first. If one was made for another receiver, the refusal must
        # not spend a release.
        for part in recorded:
            self._share(part, receiver, make)
        self._spend_release(reply, receiver)
        return {name: self._share(part, receiver, make) for name, part in reply.parts.items()}

    def _spend_release(self, reply: Reply, receiver: str | None) -> None:
        """Record `reply` as the next release, unless it already is one. Raise if none is left."""
        claim = write_message(
            self._session, Round.DECRYPTION, self._name, digests=[reply.digest], receiver=receiver
        )
        allowed = self._session.interface.releases
        for number in range(allowed):
            name = f"release-{number}"
            self._journal.record(name, lambda: claim)
            with opened_message(self._session, self._journal.folder / name) as release:
                if release.digests == [reply.digest]:
                    return self._check_receiver(release, receiver)
        raise StateError(
            f"the model was lowered with releases={allowed}, and {self._name!r} has made them all. "
            "Lower the model with more releases, and start a new session"
        )

    def _share(
        self, part: ResultPart, receiver: str | None, make: Callable[[ResultPart], Polynomial]
    ) -> Polynomial:
        """Return the recorded share of `part`, after making and recording it if there is none."""

        def new_record() -> bytes:
            share = [(part.name, make(part))]
            return write_message(
                self._session, Round.DECRYPTION, self._name, share, receiver=receiver
            )

        name = f"share-{part.name}"
        self._journal.record(name, new_record)
        with opened_message(self._session, self._journal.folder / name) as record:
            self._check_receiver(record, receiver)
            return record.polynomial(part.name, part.c1.type)

    def _check_receiver(self, record: Message, receiver: str | None) -> None:
        """Raise if `record` was made for another receiver.

        A result is private to its receiver only because the receiver withholds its own share. With
        two receivers, each would publish its own share for the other, and then none is withheld.
        """
        if record.receiver != receiver:
            raise StateError(
                f"{self._name!r} has already answered this result for "
                f"{show_receiver(record.receiver)}, and a second answer for "
                f"{show_receiver(receiver)} would let anyone read it. Encrypt the inputs again, "
                "and run the model on the new ciphertexts"
            )


def show_receiver(receiver: str | None) -> str:
    """Return the receiver as an error message names it."""
    return "all parties" if receiver is None else repr(receiver[:80])
