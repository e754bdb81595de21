"""The decryption shares that a party has made, and the count of its releases."""

import itertools
from collections.abc import Callable

from ringloom.errors import StateError
from ringloom.multiparty.decryption import Part, Reply
from ringloom.multiparty.journal import Journal
from ringloom.multiparty.messages import Message, Round, opened_message, write_message
from ringloom.multiparty.ring import Polynomial
from ringloom.multiparty.session import Session


class ShareLedger:
    """Keeps the records `release-N`, one for each reply, and `share-HASH`, one for each polynomial.

    A release is recorded before any of its shares is made, and a share before it is returned.
    """

    def __init__(self, journal: Journal, session: Session, name: str) -> None:
        self._journal, self._session, self._name = journal, session, name

    @property
    def released(self) -> int:
        return next(n for n in itertools.count() if f"release-{n}" not in self._journal)

    def shares_of(
        self, reply: Reply, receiver: str | None, make: Callable[[Part], Polynomial]
    ) -> dict[str, Polynomial]:
        """Return the one share of each polynomial, which `make` computes if it is new."""
        recorded = [part for part in reply.parts.values() if f"share-{part.name}" in self._journal]
        for part in recorded:  # A refusal for another receiver must not spend a release.
            self._share(part, receiver, make)
        self._count(reply, receiver)
        return {name: self._share(part, receiver, make) for name, part in reply.parts.items()}

    def _count(self, reply: Reply, receiver: str | None) -> None:
        """Find the reply's release, or else claim the first one that is free."""
        claim = write_message(
            self._session, Round.DECRYPTION, self._name, digests=[reply.digest], receiver=receiver
        )
        allowed = self._session.interface.releases
        for number in range(allowed):
            self._journal.record(name := f"release-{number}", lambda: claim)
            with opened_message(self._session, self._journal.folder / name) as release:
                if release.digests == [reply.digest]:
                    return self._check_receiver(release, receiver)
        raise StateError(
            f"the model was lowered with releases={allowed}, and {self._name!r} has made them all. "
            "Lower it with more, and start a new session"
        )

    def _share(
        self, part: Part, receiver: str | None, make: Callable[[Part], Polynomial]
    ) -> Polynomial:
        def new_record() -> bytes:
            share = [(part.name, make(part))]
            return write_message(
                self._session, Round.DECRYPTION, self._name, share, receiver=receiver
            )

        self._journal.record(name := f"share-{part.name}", new_record)
        with opened_message(self._session, self._journal.folder / name) as record:
            self._check_receiver(record, receiver)
            return record.polynomial(part.name, part.c1.type)

    def _check_receiver(self, record: Message, receiver: str | None) -> None:
        """Two receivers would each publish the share that the other one withholds."""
        if record.receiver != receiver:
            raise StateError(
                f"{self._name!r} has already answered this result for "
                f"{show_receiver(record.receiver)}, and a second answer for "
                f"{show_receiver(receiver)} would let anyone read it. Encrypt the inputs again, "
                "and run the model on those"
            )


def show_receiver(receiver: str | None) -> str:
    return "all parties" if receiver is None else repr(receiver[:80])
