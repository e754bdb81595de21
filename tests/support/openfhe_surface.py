"""Writes the public names and signatures of OpenFHE's wheel: `python openfhe_surface.py OUT.json`.

A name maps to `member_of` if it is a member of an enumeration, or to its `overloads`. Each of those
lists the parameters, with a final `=` on the optional ones. `static` marks a static method.
"""

import inspect
import json
import re
import sys

import openfhe


def overloads(name, function):
    """pybind11 gives signatures only as the first lines of a docstring."""
    found = []
    for text in re.findall(rf"(?m)^(?:\d+\. )?{name}\((.*)\) -> ", function.__doc__ or ""):
        starts = list(re.finditer(r"(?:^|, )(\w+): ", text))
        ends = [start.start() for start in starts[1:]] + [len(text)]
        names = [
            start[1] + ("=" if " = " in text[start.end() : end] else "")
            for start, end in zip(starts, ends, strict=False)
            if start[1] != "self"
        ]
        if (overload := " ".join(names)) not in found:
            found.append(overload)
    return found


def public(owner):
    return {name: getattr(owner, name) for name in dir(owner) if not name.startswith("_")}


def entries():
    for name, item in public(openfhe).items():
        if hasattr(type(item), "__members__"):
            yield name, {"member_of": type(item).__name__, "value": int(item)}
        elif inspect.isclass(item):
            yield name, {}
            members = {} if hasattr(item, "__members__") else public(item)
            for member, value in members.items():
                entry = {"overloads": overloads(member, value)} if callable(value) else {}
                if isinstance(inspect.getattr_static(item, member), staticmethod):
                    entry["static"] = True
                yield f"{name}.{member}", entry
        elif not inspect.ismodule(item):
            yield name, {"overloads": overloads(name, item)} if callable(item) else {}


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries()]
    with open(sys.argv[1], "w") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")
