"""Finds what a later Ringloom refuses of the calls that a release's record allows."""

import math
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: str
    default: str | None = None

    @property
    def has_position(self):
        return self.kind in ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")

    @property
    def has_keyword(self):
        return self.kind in ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")

    @property
    def is_variadic(self):
        return self.kind in ("VAR_POSITIONAL", "VAR_KEYWORD")


def breaks(released, current):
    """Return one line for each way in which `current` accepts less than `released`."""
    return [
        f"{path}: {problem}"
        for path, old in released.items()
        for problem in (entry_breaks(old, current[path]) if path in current else ["is gone"])
    ]


def entry_breaks(old, new):
    for key in ("kind", "value"):
        if old.get(key) != new.get(key):
            yield f"its {key} changed from {old.get(key)} to {new.get(key)}"
            return
    for base in old.get("bases", []):
        if base not in new["bases"]:
            yield f"is no subclass of {base}"
    if "parameters" in old:
        yield from parameter_breaks(old["parameters"], new.get("parameters", []))
    if "schema" in old:
        old_schema, new_schema = (torch._C.parse_schema(entry["schema"]) for entry in (old, new))
        if not new_schema.is_backward_compatible_with(old_schema):
            yield f"its schema changed to {new_schema}"
    if "repeats" in old:
        yield from command_value_breaks(old, new)


def command_value_breaks(old, new):
    if old["repeats"] and not new["repeats"]:
        yield "cannot be repeated"
    if "choices" in new and not set(old.get("choices", [None])) <= set(new["choices"]):
        yield f"takes only {new['choices']}"
    (old_low, old_high), (new_low, new_high) = limits(old), limits(new)
    if new_low > old_low or new_high < old_high:
        yield f"takes only {new_low} to {new_high}"


def limits(entry):
    low, high = entry.get("min"), entry.get("max")
    return -math.inf if low is None else low, math.inf if high is None else high


def parameter_breaks(old_fields, new_fields):
    old = [Parameter(*fields) for fields in old_fields]
    new = [Parameter(*fields) for fields in new_fields]
    positions = [parameter for parameter in new if parameter.has_position]
    keywords = {parameter.name: parameter for parameter in new if parameter.has_keyword}
    matched = []
    for index, parameter in enumerate(old):
        if parameter.is_variadic:
            if parameter.kind not in (other.kind for other in new):
                yield f"takes no variable arguments in place of {parameter.name}"
            elif parameter.kind == "VAR_POSITIONAL" and len(positions) > index:
                yield f"{positions[index].name} takes the first of {parameter.name}"
            continue
        at_position = positions[index] if index < len(positions) else None
        successor = keywords.get(parameter.name) if parameter.has_keyword else at_position
        if successor is None:
            yield f"does not take {parameter.name} as it did"
            continue
        matched.append(successor)
        if parameter.has_position and successor != at_position:
            yield f"{parameter.name} is not at position {index}"
        if parameter.default not in (None, successor.default):
            yield f"the default of {parameter.name} is not {parameter.default}"
    for parameter in new:
        if parameter not in matched and parameter.default is None and not parameter.is_variadic:
            yield f"requires {parameter.name}"
