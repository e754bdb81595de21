"""A cache that lets executables share the encodings of equal messages."""

import hashlib
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from ringloom.values.messages import Message

T = TypeVar("T")


class EncodingCache:
    """Encodings, indexed by the contents of their messages.

    The cache refers to its items weakly, so an item stays only as long as some executable uses it.
    An item is an encoded tensor or, under a memory budget, the storage handle that can produce one.
    """

    def __init__(self) -> None:
        self._items: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()

    def get_or_make(self, message: Message, form: Hashable, make: Callable[[], T]) -> T:
        """Return the item for `message` and `form`, calling `make` if the cache has none.

        `form` is everything besides the message that determines the item, such as its type and
        scale.
        """
        digest = hashlib.sha256(message.tobytes()).digest()
        key = digest, message.shape, message.dtype, form
        item: T | None = self._items.get(key)
        if item is None:
            item = self._items.setdefault(key, make())
        return item
