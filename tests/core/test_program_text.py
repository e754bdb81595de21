import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringloom import CkksConfig
from ringloom.errors import FormatError, RingloomError, StateError
from ringloom.ir import Builder, Program
from ringloom_conformance import cases, rings

HEAD = 'ringloom.program 1\nparameters "slots4096_scale40_depth2_int64"\n'
TYPE = "ciphertext[2]<depth=0 scale=1099511627776.0 domain=ntt>"
SOURCE = f"""{HEAD}input "x" %x : {TYPE}
material "k" %k : rotation_key[2,2]<step=1 depth=0>
# Result types may be left out.
%turned = ckks.rotate(%x, %k) using "reference" at "model.py:3"
%sum = ckks.add_scalar(%turned) {{"value": {{"real": 0.5, "imag": 1}}}} : {TYPE}
return {{"y": (%sum, [%x])}}
"""


def test_hand_written_text_parses():
    program = Program.parse(SOURCE)
    rotate, add = program.operations
    assert (rotate.name, rotate.implementation, rotate.source) == (
        "ckks.rotate",
        "reference",
        "model.py:3",
    )
    assert add.attributes == {"value": 0.5 + 1j}
    assert program.outputs == {"y": (add.results[0], [program.inputs["x"]])}
    assert Program.parse(program.to_text()) == program
    assert Program.parse("\ufeff" + SOURCE.replace("\n", " \r\n\r\n")) == program


def test_every_operation_and_its_expansion_round_trips():
    config = rings.CONFIGS["int32"]
    for case in cases.cases(config, (2,)):
        b = Builder(config)
        results = b.emit(case.operation, b.input("x", list(case.operands)), case.attributes)
        node = b.finish(results).operations[-1]
        program = b.finish([results, b.expand(node) if node.operation.expansion else ()])
        assert Program.parse(program.to_text(), security_bits=None) == program


@given(st.text(), st.text())
def test_users_text_stays_text(name, source):
    example = Program.parse(SOURCE)
    b = Builder(example.config)
    x = b.input(name, example.inputs["x"].type)
    key, b.source = b.material(name, example.materials["k"].type), source
    program = b.finish({name: b.emit("ckks.rotate", [x, key], implementation=source)})
    assert Program.parse(program.to_text()) == program


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("program 1", "program 2", "starts with"),
        ("slots4096", "slots64", "line 2: .*security"),
        ("ckks.rotate", "ckks.spin", "line 6: unknown operation 'ckks.spin'$"),
        ("ckks.rotate", "absent.spin", "Install the plugin that defines 'absent'"),
        ("(%x, %k)", "(%x, %later)", "%later is used before"),
        ("(%x, %k)", "(%k, %x)", "expected a ciphertext as operand 1"),
        ("%sum =", "%x =", "defined twice"),
        ("ciphertext[2]", "ciphertext[5]", "2 or 3 components"),
        ("ciphertext[2]", "ciphertext[2,99999999]", r"2\^24"),
        ("1}} : ciphertext[2]", "1}} : ciphertext[3]", "not the stated type"),
        ("scale=1099511627776.0", "scale=nan", "not a valid type"),
        ("rotation_key[2,2]", "rotation_key[2,9]", r"axes must be \[2, 2\]"),
        ("rotation_key[2,2]<step=1 depth=0>", "secret_key[]<>", "no Program holds one"),
        ('"value"', '"valve"', "expected attributes"),
        ("[%x]", "[" * 40 + "%x" + "]" * 40, "nest at most 32"),
        ("0.5", "[" * 100_000, "line 7"),
        ("return", "# return", "truncated"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_text_is_refused_with_its_line(old, new, cause):
    with pytest.raises(FormatError, match=cause):
        Program.parse(SOURCE.replace(old, new))


@settings(max_examples=300)
@given(
    st.integers(0, len(SOURCE)), st.integers(0, 6), st.text('0129-.,e"%[]<>(){}=: \nxk', max_size=4)
)
def test_mutated_text_is_refused_or_round_trips(at, cut, inserted):
    with contextlib.suppress(FormatError):
        program = Program.parse(SOURCE[:at] + inserted + SOURCE[at + cut :])
        try:
            assert Program.parse(program.to_text()) == program
        except RingloomError as error:
            raise AssertionError(program.to_text()) from error


def test_nothing_recurses_on_the_length_of_a_program(engine, backend):
    a, b = engine.encrypt_message(1.0), Builder(engine.config)
    total = x = b.input("x", a.type)
    for _ in range(3000):
        (total,) = b.emit("ckks.add", [total, x])
    program = Program.parse(b.finish(total).to_text(), security_bits=None)
    assert (engine.decrypt_message(backend.link(program).run(a)) - 3001).abs().max() < 1e-5


def test_a_builder_refuses_another_builders_values():
    x = Program.parse(SOURCE).inputs["x"]
    b = Builder(CkksConfig.for_depth(2))
    b.input("x", x.type)
    with pytest.raises(StateError, match="from this Builder"):
        b.emit("ckks.negate", [x])
