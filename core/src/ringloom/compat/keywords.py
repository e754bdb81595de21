"""Lets one Python function take the keyword arguments of several C++ overloads."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def also_named(*overloads: str) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Return a decorator with which a function accepts other names for its parameters.

    Each overload is a string that names the positional parameters in order, without `self`:

    ```python
    @also_named("ciphertext plaintext", "ciphertext scalar")
    def EvalAdd(self, x, y): ...  # EvalAdd(ciphertext=a, scalar=2) means EvalAdd(a, 2).
    ```

    The function's own names are tried first. After those, the first overload that has all the
    keywords of a call applies, as in pybind11.
    """

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        parameters = inspect.signature(function).parameters.values()
        own = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        keyword_only = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}
        receiver = own[:1] if own[0] == "self" else []
        spellings = [own, *(receiver + overload.split() for overload in overloads)]

        def with_own_names(positional_count: int, keywords: dict[str, Any]) -> dict[str, Any]:
            for names in spellings:
                if keywords.keys() - keyword_only <= set(names[positional_count:]):
                    renaming = dict(zip(names, own, strict=False))
                    return {renaming.get(name, name): value for name, value in keywords.items()}
            return keywords  # The call itself then reports the name that does not fit.

        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> T:
            return function(*arguments, **with_own_names(len(arguments), keywords))

        # The tests use this attribute to compare the accepted keywords with OpenFHE's signatures.
        vars(call)["with_own_names"] = with_own_names
        return call

    return decorate
