"""A server loads files from its clients, so every one is a value or a prompt FormatError."""

import contextlib
import copy
import functools
import operator
import re
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import ringloom as fh
from ringloom.errors import ExecutionError, FormatError, RingloomError
from ringloom.ir import Builder
from ringloom.ir.structure import leaves, map_leaves
from ringloom.serialization import from_bytes, load_compilation, save_compilation, to_bytes
from ringloom.serialization.inspection import describe_file
from ringloom.values.storage import Resident
from ringloom.values.value import wrap
from ringloom_conformance import cases, rings, samples
from support.files import TOY, capture_model, opened, resealed, sealed
from support.rings import TOYS


@pytest.fixture(scope="module")
def tiny(backend):
    return fh.CkksEngine(TOYS["tiny"], backend=backend, insecure_seed=4)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("damage") / "file"


@pytest.fixture(scope="module")
def files(tiny, path):
    save_compilation(capture_model(tiny), path, include_materials=True)
    keys = tiny.create_evaluation_keys(tiny.secret_key, rotations=[1])
    ciphertext = tiny.encrypt_message(1.0, tiny.secret_key, depth=2)
    return {
        "program": path.read_bytes(),
        "keys": to_bytes(keys),
        "ciphertext": to_bytes(ciphertext),
    }


def load(kind, data, path):
    path.write_bytes(data)
    return load_compilation(path, **TOY) if kind == "program" else from_bytes(data, **TOY)


def test_every_flipped_bit_is_caught(files):
    data = bytearray(files["ciphertext"])
    for bit in range(8 * len(data)):
        data[bit // 8] ^= 1 << bit % 8
        with pytest.raises(FormatError):
            from_bytes(data, **TOY)
        data[bit // 8] ^= 1 << bit % 8


def test_every_truncation_is_named(files):
    for length in range(1, len(files["ciphertext"])):
        with pytest.raises(FormatError, match="truncated"):
            from_bytes(files["ciphertext"][:length], **TOY)


@pytest.mark.parametrize("kind", ["ciphertext", "program"])  # from bytes, and from a path
def test_other_files_are_named(files, path, kind):
    record, tensors = opened(files["ciphertext"])
    for data, cause in [
        (b"", "empty"),
        (b"\x80\x04 a pickle, or anything else", "no Ringloom file"),
        ((1 << 60).to_bytes(8, "little") + b"{}", "header of at most 8 MiB"),
        ((200_005).to_bytes(8, "little") + b'{"a":' + b"[" * 200_000, "header is damaged"),
        (safetensors.numpy.save({"weight": np.zeros(3)}), "not one of Ringloom's"),
        (files["ciphertext"] + b"\0", "truncated or damaged"),
        (resealed(files["ciphertext"].replace(b"[0,", b"[1,", 1)), "header is damaged"),
        (files["ciphertext"][:-40] + bytes(40), "checksum"),
        (sealed(record, tensors | {"data.0": np.zeros(4, "i1")}), "no flat U8 tensor"),
        (sealed(record, tensors, version="2"), "version '2'.*Upgrade"),
        (sealed(b"\x91" * 100_000, tensors), "nested too deeply"),
        (sealed(b"\xdd\x7f\xff\xff\xff", tensors), "too large"),
    ]:
        with pytest.raises(FormatError, match=cause):
            load(kind, data, path)


def changed(record, where, value):
    record = holder = copy.deepcopy(record)
    for key in where[:-1]:
        holder = holder[key]
    holder[where[-1]] = value
    return record


HUGE = "ciphertext[3,4000000]<depth=0 scale=1e12 domain=ntt>"


@pytest.mark.parametrize(
    ("kind", "where", "value", "cause"),
    [
        ("ciphertext", ("values", 0), {"type": HUGE, "residues": "data.0"}, r"needs \d{10} bytes"),
        ("ciphertext", ("values", 0, "seeds"), b"short", "seeds do not fit"),
        ("ciphertext", ("values", 0, "key_id"), "\x1b[2J", "hexadecimal"),
        (
            "ciphertext",
            ("values", 0, "purpose"),
            {"interface": "\x1b", "role": ""},
            "a purpose's fingerprint must be",
        ),
        (
            "ciphertext",
            ("values", 0, "purpose"),
            {"interface": "0" * 16, "role": ""},
            "a purpose must have the role",
        ),
        ("ciphertext", ("parameters", "log_n"), 40, "log_n must be 4 to 17"),
        ("ciphertext", ("parameters", "p_moduli"), [97] * 600, "at most 512 primes"),
        ("keys", ("values", 1, "residues"), "data.0", "used twice"),
        ("keys", ("values", 1, "key_id"), "0" * 16, "one secret key"),
        ("keys", ("values", 1, "type"), "secret_key[]<>", "evaluation keys, and nothing else"),
        ("program", ("tensors", 1, "offset"), 1, "outside its storage"),
        ("program", ("tensors", 1, "strides"), [1 << 40, 1], "outside its storage"),
        ("program", ("tensors", 1, "storage"), 9, "outside its storage"),
        ("program", ("tensors", 1, "offset"), -1, "must be a count"),
        ("program", ("tensors", 3, "shape"), [1] * 17, "16 axes"),
        ("program", ("storages", 0), 1 << 40, "far more than their views cover"),
        ("program", ("bindings", 0, "tensor"), 9, "tensor that the file lacks"),
    ],
)
def test_a_false_claim_is_refused_without_being_allocated(files, path, kind, where, value, cause):
    record, tensors = opened(files[kind])
    data = sealed(changed(record, where, value), tensors)
    tracemalloc.start()
    try:
        with pytest.raises(FormatError, match=cause):
            load(kind, data, path)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["ciphertext", "keys", "program"])
def test_residues_out_of_range_are_refused(files, path, kind):
    record, tensors = opened(files[kind])
    with pytest.raises(FormatError, match="out of range"):
        load(kind, sealed(record, tensors | {"data.0": tensors["data.0"] | 255}), path)


def test_a_view_cannot_spoil_one_that_it_overlaps(files, path):
    record, tensors = opened(files["program"])
    with pytest.raises(FormatError, match=r"'rotation_1'.* out of range"):
        load("program", sealed(changed(record, ("tensors", 3, "storage"), 0), tensors), path)


def use(loaded, backend):
    """Run what was loaded, and return the results. Core may refuse it, but never a kernel."""
    try:
        if isinstance(loaded, fh.compile.Compilation):
            config, rng = loaded.program.config, np.random.default_rng(0)

            def made_up(ref):
                data = samples.tensor(config, ref.type, "random", rng)
                return wrap(config, ref.type, Resident(data), None)

            return backend.link(loaded).run(**map_leaves(made_up, dict(loaded.program.inputs)))
        if isinstance(loaded, fh.Ciphertext):
            return fh.eager.Engine(loaded.config, backend=backend).multiply(loaded, loaded)
    except RingloomError as error:
        if isinstance(error, ExecutionError):
            raise
    return None


def numbers_in(loaded):
    if isinstance(loaded, fh.compile.Compilation):
        tensors = loaded.material_bindings.values()
    else:
        tensors = [x.data for x in (loaded if isinstance(loaded, fh.EvaluationKeys) else [loaded])]
    return [(x.dtype, x.shape, x.numpy().tobytes()) for x in tensors]


# The fields that say what the numbers are. A change to any other must leave them as they were.
DEFINING = {"kind", "values", "residues", "seeds", "tensors", "bindings", "symbol", "tensor"}
DEFINING |= {"q_groups", "p_moduli", "storage", "dtype", "offset", "shape", "strides", "elements"}


def definitions(record):
    """Return the parts of a record that define its numbers, and the length of each list."""
    found = {}
    for where in places(record):
        value = functools.reduce(operator.getitem, where, record)
        if [key for key in where if isinstance(key, str)][-1] in DEFINING:
            found[where] = len(value) if isinstance(value, list) else value
    return {where: value for where, value in found.items() if not isinstance(value, dict)}


def check_refused_or_harmless(kind, data, original, path, backend):
    """A file that loads has the original's numbers and results, unless it states other numbers."""
    expected = load(kind, original, path)
    try:
        loaded = load(kind, data, path)
    except FormatError:
        return
    results = use(loaded, backend) if kind != "keys" else None
    (record, blobs), (old_record, old_blobs) = opened(data), opened(original)
    if definitions(record) != definitions(old_record):
        return
    same_blobs = all(np.array_equal(blobs[name], blob) for name, blob in old_blobs.items())
    assert (numbers_in(loaded) == numbers_in(expected)) == same_blobs
    if same_blobs and results is not None and record.get("program") == old_record.get("program"):
        assert numbers_in(results) == numbers_in(use(expected, backend))


def places(tree, where=()):
    children = (
        tree.items()
        if isinstance(tree, dict)
        else enumerate(tree)
        if isinstance(tree, list)
        else ()
    )
    for key, child in children:
        yield (*where, key)
        yield from places(child, (*where, key))


KINDS = st.sampled_from(["program", "keys", "ciphertext"])
NUMBERS = [None, True, -1, 0, 1, 2, 3, 16, 2**31, 2**47, 2**64 - 1, 1.5]
STRINGS = ["", "data.1", "three", "int32", "complex128", "config", "keys", b"", bytes(32)]
ANYTHING = st.sampled_from([*NUMBERS, *STRINGS, [], [0], [0, 0], [[]], [{}], {}, {"a": 1}])


@settings(max_examples=500)
@given(KINDS, st.randoms(use_true_random=True), ANYTHING)
def test_any_change_to_a_record_is_refused_or_harmless(files, path, backend, kind, rng, value):
    record, tensors = opened(files[kind])
    data = sealed(changed(record, rng.choice(list(places(record))), value), tensors)
    check_refused_or_harmless(kind, data, files[kind], path, backend)
    with contextlib.suppress(FormatError):
        assert describe_file(path)[0].startswith("kind: ")


@settings(max_examples=500)
@given(KINDS, st.randoms(use_true_random=True))
def test_any_changed_bytes_under_a_valid_checksum_are_refused_or_harmless(
    files, path, backend, kind, rng
):
    data = bytearray(files[kind])
    for _ in range(rng.randint(1, 2)):
        data[rng.choice([rng.randrange(len(data)), -rng.randrange(min(900, len(data)))])] ^= (
            1 << rng.randrange(8)
        )
    check_refused_or_harmless(kind, resealed(data), files[kind], path, backend)


@pytest.fixture(scope="module")
def programs():
    """Every operation beside its expansion, without the result types that would catch a change."""
    config, texts = rings.CONFIGS["least"], []
    for case in cases.cases(config, (2,)):
        b = Builder(config)
        results = b.emit(case.operation, b.input("x", list(case.operands)), case.attributes)
        node = b.finish(results).operations[-1]
        text = b.finish([results, b.expand(node) if node.operation.expansion else ()]).to_text()
        texts.append(re.sub(r"(?m)^(%.*) : .*$", r"\1", text))
    return texts


@settings(max_examples=1000)
@given(st.randoms(use_true_random=True))
def test_any_changed_program_text_is_refused_or_runs(programs, backend, rng):
    head, parameters, body = rng.choice(programs).split("\n", 2)
    tokens = re.split(r"([\w.]+)", body)
    at = rng.randrange(1, len(tokens), 2)
    others = re.findall(r"[\w.]+", rng.choice(programs).split("\n", 2)[2])
    alike = [other for other in others if other[0].isdigit() == tokens[at][0].isdigit()]
    tokens[at] = rng.choice([*alike, "0", "1", "3"])
    with contextlib.suppress(FormatError):
        program = fh.ir.Program.parse(f"{head}\n{parameters}\n{''.join(tokens)}", **TOY)
        if all(
            ref.type.nbytes(program.config) < 1 << 20
            for ref in leaves([*program.inputs.values(), program.outputs])
        ):
            use(fh.compile.Compilation(program), backend)
