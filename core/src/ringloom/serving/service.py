"""The work behind the server's routes: validating uploads, caching keys and running the model.

A session is one client's evaluation keys, with any encrypted inputs that it has stored for later
runs. Sessions live on disk in a `SessionStore`, and the recently used ones are also cached in
memory here. A client names its session by a secret identifier. An argument called `session` is the
digest of that identifier, from `SessionStore.digest`.
"""

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from ringloom.backend import Executable
from ringloom.errors import FormatError, MaterialError, ParameterError, StateError
from ringloom.ir.interface_checks import key_bytes
from ringloom.ir.structure import leaves
from ringloom.serialization.container import Reader, blaming
from ringloom.serialization.paths import PathLike
from ringloom.serialization.sources import opened
from ringloom.serialization.store import ArtifactRef
from ringloom.serialization.values import read_entries, to_bytes
from ringloom.server import Server
from ringloom.serving.limits import Limits
from ringloom.serving.messages import Messages
from ringloom.serving.protocol import ServingError
from ringloom.serving.sessions import SessionStore, Upload, no_such_session
from ringloom.values.slots import Ciphertext

_MEMORY_FOR_KEY_SETS = 4 << 30


@dataclass(frozen=True)
class _CachedSession:
    """A session that is loaded in memory.

    `executable` is the model with the client's keys, and `key_id` identifies the client's secret
    key. `inputs` caches each stored input that a run has used, by name, together with the store's
    reference to the version that was loaded.
    """

    executable: Executable
    key_id: str | None
    inputs: dict[str, tuple[ArtifactRef, Ciphertext]] = field(default_factory=dict)


class Service:
    """Runs one model for many clients, each with its own session. Threads may share a Service.

    `store` is the folder that holds the sessions. The most recently used sessions stay in memory.
    `limits.key_sets_in_memory` sets their number. The default is as many as fit 4 GiB, and at least
    one, where a session counts as its keys plus the largest valid file of encrypted inputs.
    """

    def __init__(self, server: Server, store: PathLike, limits: Limits) -> None:
        interface = server.interface
        assert interface is not None
        self.limits = limits
        self.messages = Messages(interface, limits.max_rows)
        self.sessions = SessionStore(store, interface, limits)
        session_bytes = key_bytes(interface) + self.messages.max_inputs_bytes
        self._capacity = limits.key_sets_in_memory or max(_MEMORY_FOR_KEY_SETS // session_bytes, 1)
        self._server = server
        self._cache: OrderedDict[str, _CachedSession] = OrderedDict()
        self._lock = threading.Lock()

    @property
    def key_sets_in_memory(self) -> int:
        return len(self._cache)

    def create_session(self, upload: Upload) -> str:
        """Check uploaded keys, store them, and return the new session's identifier."""
        with _reading_upload(upload, "the keys") as reader:
            self.messages.check_keys(reader)
            self._make_room()
            keys = read_entries(reader, self.messages.interface.config, self._server.device)
            cached = _CachedSession(self._server.with_keys(keys), keys.key_id)
        identifier = self.sessions.create(upload, reader.digest.hex())
        self._add_to_cache(self.sessions.digest(identifier), cached)
        return identifier

    def store_input(self, session: str, upload: Upload) -> None:
        """Check an uploaded input and store it in the session, replacing any of the same name."""
        cached = self._load(session)
        with _reading_upload(upload, "the input") as reader:
            names = self.messages.check_inputs(reader)
            if len(names) != 1:
                raise FormatError(f"an upload must hold exactly one input, found {names}")
            _check_secret_key(self.messages.read_inputs(reader, names, self._server.device), cached)
        self.sessions.put_input(session, names[0], upload, reader.digest.hex())

    def run(self, session: str, body: bytes) -> bytes:
        """Run the model on a request's body, and return the serialized results.

        Encrypted inputs that the request leaves out are taken from the session's stored inputs.
        """
        with _as_client_error(HTTPStatus.BAD_REQUEST):
            inputs = self.messages.read_request(body, self._server.device)
        omitted = [name for name in self.messages.encrypted if name not in inputs]
        stored = self.sessions.stored_inputs(session) if omitted else {}
        if missing := [name for name in omitted if name not in stored]:
            raise ServingError(
                f"the inputs {missing} are neither in the request nor stored in this session. "
                "If they were stored in a session that has expired, store them again",
                HTTPStatus.UNPROCESSABLE_ENTITY,
            )
        cached = self._load(session)
        inputs |= {
            name: self._stored_input(session, cached, name, stored[name]) for name in omitted
        }
        with _as_client_error(HTTPStatus.UNPROCESSABLE_ENTITY):
            _check_secret_key(inputs, cached)
            result = cached.executable.run(**inputs)
        return to_bytes(result)

    def delete_session(self, session: str) -> None:
        self.sessions.delete(session)
        with self._lock:
            self._cache.pop(session, None)

    def sweep(self) -> None:
        """Delete expired sessions and abandoned uploads, and evict deleted sessions from memory."""
        with self._lock:
            in_memory = set(self._cache)
        gone = in_memory - self.sessions.sweep()
        with self._lock:
            for digest in gone:
                self._cache.pop(digest, None)

    def _load(self, session: str) -> _CachedSession:
        """Return a session from the cache, loading its keys from disk if it is not there."""
        with self._lock:
            if session in self._cache:
                self._cache.move_to_end(session)
                return self._cache[session]
        self._make_room()
        keys = self._fetch(session, self.sessions.keys_name(session))
        cached = _CachedSession(self._server.with_keys(keys), keys.key_id)
        self._add_to_cache(session, cached)
        return cached

    def _stored_input(
        self, session: str, cached: _CachedSession, name: str, ref: ArtifactRef
    ) -> Ciphertext:
        """Return a stored input, from the cache unless the client has replaced it since.

        `ref` refers to the input's current version in the store.
        """
        known = cached.inputs.get(name)
        if known is None or known[0] != ref:
            (value,) = leaves(self._fetch(session, ref.name))
            known = cached.inputs[name] = ref, value
        return known[1]

    def _fetch(self, session: str, artifact: str) -> Any:
        """Load the keys or the input that the store has under the name `artifact`.

        If the file is missing or damaged, this deletes the session and raises `no_such_session`, so
        that the client starts a new session.
        """
        try:
            return self.sessions.artifacts.get(artifact, device=self._server.device)
        except (MaterialError, FormatError):
            self.delete_session(session)
            raise no_such_session() from None

    def _make_room(self) -> None:
        """Make room in the cache for one session. Call this before loading, to cap peak memory."""
        with self._lock:
            self._evict_down_to(self._capacity - 1)

    def _add_to_cache(self, session: str, cached: _CachedSession) -> None:
        with self._lock:
            self._cache[session] = cached
            self._evict_down_to(self._capacity)

    def _evict_down_to(self, count: int) -> None:
        """Keep only the `count` most recently used sessions. The caller must hold `_lock`."""
        while len(self._cache) > count:
            self._cache.popitem(last=False)


@contextlib.contextmanager
def _as_client_error(status: HTTPStatus) -> Iterator[None]:
    """Turn a `with` block's errors about bad input into a `ServingError` with this HTTP status."""
    try:
        yield
    except (FormatError, MaterialError, ParameterError, StateError) as error:
        raise ServingError(str(error), status) from None


@contextlib.contextmanager
def _reading_upload(upload: Upload, label: str) -> Iterator[Reader]:
    """Open an uploaded file. Errors call it `label`, to hide the server's paths from clients."""
    upload.file.flush()
    with _as_client_error(HTTPStatus.BAD_REQUEST), blaming(label), opened(upload.path) as source:
        yield Reader(source)


def _check_secret_key(inputs: Mapping[str, Any], cached: _CachedSession) -> None:
    """Refuse a ciphertext that is encrypted under another secret key than the session's."""
    for name, value in inputs.items():
        owner = value.key_id if isinstance(value, Ciphertext) else None
        if owner and cached.key_id and owner != cached.key_id:
            raise StateError(
                f"input {name!r} is encrypted under secret key {owner}, and the keys of this "
                f"session belong to {cached.key_id}. Encrypt it with the session's secret key, or "
                "with the matching public key"
            )
