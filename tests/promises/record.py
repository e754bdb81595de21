"""Prints the public signatures of the Ringloom that is installed, as JSON with one name to a line.

To record a release, install it, and run `python tests/promises/record.py > RECORD.json`. No native
module is loaded, so a plugin's `src` folder on PYTHONPATH serves in place of its wheel.
"""

import dis
import enum
import importlib
import inspect
import json
from importlib import metadata

import click
import torch

import ringloom as fh
from ringloom.compat import fideslib, openfhe
from ringloom.compat.options import OPTIONS

MODULES = [
    "ringloom",
    "ringloom.backend",
    "ringloom.backend.ckks",
    "ringloom.circuits",
    "ringloom.compat.fideslib",
    "ringloom.compat.openfhe",
    "ringloom.compile",
    "ringloom.compile.passes",
    "ringloom.distributed",
    "ringloom.eager",
    "ringloom.errors",
    "ringloom.execution",
    "ringloom.ir",
    "ringloom.operators",
    "ringloom.plugin",
    "ringloom.serialization",
    "ringloom_conformance",
    "ringloom_cpu",
    "ringloom_cuda",
]
COMMANDS = ["ringloom", "ringloom-conformance"]
# Users get these from Ringloom's functions, so their constructors are not public.
MADE_BY_RINGLOOM = {
    *("Ciphertext", "Plaintext", "Value", "SecretKey", "PrivateKey", "PublicKey"),
    *("RelinearizationKey", "RotationKey", "ConjugationKey", "CryptoContext"),
    *("CudaGraphProgram", "Executable", "LinearTransform", "Manifest", "Specialization"),
}
# These members of public classes are not public. They have no underscore because other modules of
# Ringloom use them.
INTERNAL = {
    *("adopt", "hold_key", "link_placed", "run_eager_call", "workspace_key"),  # of a placer
    *("encoding_cache", "link_budgeted"),  # of CkksDeviceResources and of a Residency
    *("create_keys_of_types", "dispatcher", "sampler"),  # of an Engine
    *("has_rotation", "key_named", "requested_device"),  # of EvaluationKeys
    *("release_count", "storage", "symbol_stem"),  # of values and their types
    *("input_purposes", "result_purposes"),  # of an Interface
    *("check_inputs", "stored"),  # of an Executable
    *("encrypt_array", "expansion_of", "finish_product", "live", "step_stages"),
    # The rest belong to the classes of ringloom.compat.
    *("add_keys", "bootstrap_keys", "bootstrap_setups", "companion_indexes", "context"),
    *("encoded_at", "existing_setup", "hoisted_digits", "is_pinned", "keys_by_tag", "level_state"),
    *("matching_setup", "native", "option_values", "ordinary_keys", "overwrite_with"),
    *("remove_keys", "runtime", "slot_count", "source_tag", "sum_of_products", "tiled_message"),
}
# Python's syntax calls these, so they are public in spite of their underscores.
PROTOCOLS = {
    *("__add__", "__call__", "__enter__", "__exit__"),
    *("__getitem__", "__iter__", "__len__", "__setitem__"),
}
# The manual promises these members of an account, whose class no module exports.
ACCOUNT = ["budget", "hits", "misses", "offload", "peak_bytes", "reset", "resident_bytes", "writes"]


def shown(value):
    """Return a text for a value that is the same in each process."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    return "<function>" if inspect.isroutine(value) else repr(value)


def parameters(function):
    """Return the name, the kind and any default of each parameter."""
    found = []
    for parameter in inspect.signature(function).parameters.values():
        default = [] if parameter.default is parameter.empty else [shown(parameter.default)]
        found.append([parameter.name, parameter.kind.name, *default])
    return found


def member_names(cls):
    """Return the names that Ringloom's classes define, declare, or assign in a constructor."""
    names = set()
    for base in cls.__mro__:
        if base.__module__.startswith("ringloom"):
            names.update(vars(base), inspect.get_annotations(base))
            if inspect.isfunction(base.__init__):
                steps = dis.get_instructions(base.__init__)
                names.update(step.argval for step in steps if step.opname == "STORE_ATTR")
    return {name for name in names - INTERNAL if not name.startswith("_") or name in PROTOCOLS}


def describe_member(cls, name):
    member = inspect.getattr_static(cls, name, None)
    if isinstance(member, classmethod | staticmethod):
        return {"kind": "function", "parameters": parameters(getattr(cls, name))}
    is_field = name in getattr(cls, "__dataclass_fields__", {})
    if callable(member) and not is_field and not inspect.isclass(member):
        return {"kind": "method", "parameters": parameters(member)[1:]}
    return {"kind": "attribute"}


def describe_class(path, cls, exported):
    bases = [base for base in cls.__mro__[1:-1] if base in exported or is_pythons(base)]
    entry = {"kind": "class", "bases": [base.__name__ for base in bases]}
    if issubclass(cls, enum.Enum):
        yield path, entry
        for name, member in cls.__members__.items():
            # A Preset's value is only its place in the list.
            value = name if cls is fh.Preset else shown(member.value)
            yield f"{path}.{name}", {"kind": "constant", "value": value}
        return
    has_builtin_constructor = not inspect.isfunction(cls.__init__) and is_pythons(cls.__mro__[-2])
    if cls.__name__ not in MADE_BY_RINGLOOM and not has_builtin_constructor:
        entry["parameters"] = parameters(cls)
    yield path, entry
    for name in member_names(cls):
        yield f"{path}.{name}", describe_member(cls, name)


def is_pythons(cls):
    return cls.__module__ in ("builtins", "enum")


def describe_modules():
    modules = [importlib.import_module(name) for name in MODULES]
    items = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    exported = {item for item in items.values() if inspect.isclass(item)}
    for path, item in items.items():
        if inspect.isclass(item):
            yield from describe_class(path, item, exported)
        elif inspect.isroutine(item):
            yield path, {"kind": "function", "parameters": parameters(item)}
        elif isinstance(item, enum.Enum | int | str | dict):
            yield path, {"kind": "constant", "value": shown(item)}
        else:
            yield path, {"kind": "attribute"}


def describe_instances():
    """Describe the members that only an instance shows."""
    accessors = [verb + option for option in OPTIONS for verb in ("Get", "Set")]
    for path, instance, names in (
        ("ringloom.compat.openfhe.CCParamsCKKSRNS()", openfhe.CCParamsCKKSRNS(), accessors),
        ("ringloom.compat.fideslib.CCParams()", fideslib.CCParams(), accessors),
        ("ringloom.execution.Residency().keys", fh.execution.Residency().keys, ACCOUNT),
    ):
        for name in names:
            member = getattr(instance, name)
            if callable(member):
                yield f"{path}.{name}", {"kind": "method", "parameters": parameters(member)}
            else:
                yield f"{path}.{name}", {"kind": "attribute"}


def describe_operators():
    for schema in torch._C._jit_get_all_schemas():
        if schema.name.startswith("ringloom::"):
            path = "torch.ops." + schema.name.replace("::", ".")
            yield path, {"kind": "operator", "schema": str(schema)}


def describe_passes():
    passes = fh.compile.passes
    optional = [passes.AssignImplementations({}), passes.LowerOperations()]
    for name in fh.compile.Pipeline([*fh.compile.default_pipeline(), *optional]).names:
        yield f"pass {name}", {"kind": "pass"}


def describe_command(path, command):
    """A command's arguments are described as positional parameters, and its options as keywords."""
    found = []
    for item in command.params:
        info = item.to_info_dict()
        default = [] if item.required else [shown(info["default"])]
        if isinstance(item, click.Argument):
            spellings = [f"argument {sum(kind == 'POSITIONAL_ONLY' for _, kind, *_ in found)}"]
            found.append([item.name, "POSITIONAL_ONLY", *default])
        else:
            spellings = [*item.opts, *item.secondary_opts]
            found.append([item.opts[0], "KEYWORD_ONLY", *default])
        entry = {
            "kind": "flag" if info.get("is_flag") else "value",
            "repeats": item.multiple or item.nargs == -1,
        }
        entry |= {
            key: info["type"][key] for key in ("choices", "min", "max") if key in info["type"]
        }
        for spelling in spellings:
            yield f"{path} {spelling}", entry
    yield path, {"kind": "command", "parameters": found}
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from describe_command(f"{path} {name}", subcommand)


def describe_commands():
    scripts = metadata.entry_points(group="console_scripts")
    for name in COMMANDS:
        yield from describe_command(f"$ {name}", scripts[name].load())


def main():
    record = dict(describe_modules())
    for describe in (describe_instances, describe_operators, describe_passes, describe_commands):
        record.update(describe())
    lines = [f"{json.dumps(path)}: {json.dumps(record[path])}" for path in sorted(record)]
    print("{\n" + ",\n".join(lines) + "\n}")


if __name__ == "__main__":
    main()
