import re
from dataclasses import dataclass

import pytest
import torch
from torch import nn

import ringloom as fh
from ringloom import compile as fc
from ringloom.compile import passes
from ringloom.errors import MaterialError, ParameterError, StateError, TransformError
from ringloom.ir import Builder, Program, TensorType
from ringloom.serialization import to_bytes
from ringloom_conformance.rings import with_prime_sizes
from support.compiling import (
    agree,
    deployed,
    depth,
    distance,
    inventory,
    lowered,
    report,
    toy,
    uniform,
)
from support.rings import error, same


def mlp():
    return nn.Sequential(nn.Linear(16, 8), nn.Sigmoid(), nn.Linear(8, 3)).double()


def test_each_pass_leaves_a_report_and_the_source_stays_as_it_was():
    captured = fc.capture(mlp(), inputs=[fc.encrypted((1, 16))])
    text, bound = captured.program.to_text(), dict(captured.material_bindings)
    compilation = fc.lower(captured, config=toy())
    assert [item.name for item in compilation.reports] == fc.default_pipeline().names
    assert report(compilation, "fuse").stats["operations_after"] == len(
        compilation.program.operations
    )
    assert re.match(
        r"sigmoid at test_passes.py:\d+, in 1 \(Sigmoid\) on .* degree",
        report(compilation, "approximate_activations").decisions[0],
    )
    assert (captured.program.to_text(), captured.material_bindings, captured.reports) == (
        text,
        bound,
        (),
    )


def test_each_stage_keeps_the_meaning_and_parses_back():
    model, x = mlp(), uniform(1, 16)
    captured, pipeline = fc.capture(model, inputs=[fc.encrypted((1, 16))]), fc.default_pipeline()
    for count in range(len(pipeline)):
        compilation = fc.lower(captured, config=toy(), pipeline=pipeline[:count])
        text = compilation.program.to_text()
        assert Program.parse(text, security_bits=None).to_text() == text
        assert distance(fc.evaluate(compilation, x), model(x)) < 2**-13


OPTIONAL = [
    "fold_constants",
    "share_subexpressions",
    "fold_linear_maps",
    "rebalance_products",
    "delay_rescales",
    "merge_transforms",
    "hoist_rotations",
    "fuse",
    "narrow_keys",
    "remove_dead_code",
]


@pytest.mark.parametrize("name", OPTIONAL)
def test_an_optimization_can_be_left_out(name, backend):
    model = nn.Sequential(nn.Conv1d(1, 2, 2), nn.BatchNorm1d(2), nn.Tanh()).double().eval()
    pipeline = fc.default_pipeline().without(name)
    agree(
        lambda x: 0.3 * model(x) ** 3,
        [uniform(1, 1, 4)],
        backend,
        pipeline=pipeline,
        config=toy(12),
    )


def test_shared_dead_and_constant_work_is_not_done():
    def function(x, y):
        unused = torch.sigmoid(x)  # noqa: F841
        return (x * y + y * x) * 1 + 0

    assert inventory(lowered(function, (8,), (8,))) == {
        "ckks.multiply_relinearize_rescale": 1,
        "ckks.multiply_scalar": 1,
    }


def test_a_chain_of_products_is_rebalanced(backend):
    compilation = agree(lambda a, b, c: a * b * c * a * b * c * a * 0.7, [uniform(4)] * 3, backend)
    assert depth(compilation) == 3
    assert "depth 3, not 7" in report(compilation, "rebalance_products").decisions[0]


def test_a_sum_of_products_is_relinearized_and_rescaled_once(backend):
    compilation = agree(lambda a, b, c: a * b + b * c - c * a, [uniform(4) for _ in "abc"], backend)
    found = inventory(compilation)
    assert (found["ckks.multiply"], found["ckks.relinearize"], found["ckks.rescale"]) == (3, 1, 1)


def test_plaintext_products_are_fused(backend):
    v, w = uniform(4), uniform(4)
    found = inventory(agree(lambda a, b: a * v + b * w, [uniform(4), uniform(4)], backend))
    assert (found["ckks.sum_plaintext_products"], found["ckks.rescale"]) == (1, 1)


def test_rotations_are_hoisted_and_keys_are_only_those_needed_from_where_they_are(backend):
    def function(x):
        y = x * x * x.roll(5)
        return y + y.roll(1) + y.roll(-2)

    compilation = agree(function, [uniform(64)], backend)
    assert inventory(compilation)["ckks.rotate_many"] == 1
    keys = deployed(compilation, backend).client.evaluation_keys()
    expected = {"relinearization": 0, "rotation_5": 0, "rotation_1": 2, "rotation_-2": 2}
    assert {key.type.name: key.depth for key in keys} == expected
    assert report(compilation, "forecast_resources").stats["key_bytes"] == keys.nbytes


def test_a_program_that_needs_no_key_gets_none(backend):
    keys = deployed(lowered(lambda x: 0.5 * x, (4,)), backend).client.evaluation_keys()
    assert len(fh.serialization.from_bytes(to_bytes(keys), security_bits=None)) == len(keys) == 0


def test_a_strided_convolution_keeps_few_diagonals():
    model = nn.Sequential(nn.Conv2d(4, 16, 3, 2, 1), nn.Tanh(), nn.Conv2d(16, 16, 3, 1, 1))
    compilation = lowered(model, (1, 4, 16, 16), config=toy(9, 1024))
    nodes = compilation.program.operations
    counts = [len(n.attributes["steps"]) for n in nodes if n.name == "ckks.map_diagonals"]
    assert len(counts) == 2
    assert max(counts) <= 7 * 7 * 4  # the kernel's reach among four channels that share a plane


def test_a_narrow_result_of_a_full_ciphertext_keeps_few_diagonals(backend):
    compilation = agree(nn.Linear(1024, 3).double(), [uniform(1024)], backend, config=toy(2, 1024))
    assert report(compilation, "forecast_resources").stats["weight_bytes"] < 1 << 20


def test_a_transpose_shares_its_keys(backend):
    compilation = agree(lambda x: x + x.T, [uniform(32, 32)], backend, config=toy(1, 2048))
    assert len(compilation.interface.required_keys) <= 20  # for 63 diagonals


def test_the_padding_of_a_result_holds_zeros(backend):
    deployment = deployed(lowered(lambda x: (x * x + 1)[1:4].sigmoid(), (7,)), backend)
    client, layout = deployment.client, deployment.compilation.interface.outputs.layout
    slots = fh.eager.Engine(toy()).decrypt_message(deployment.run(uniform(7)), client.secret_key)
    assert int((slots[: layout.period].abs() > 1e-8).sum()) == 3


class TestParameters:
    def chosen(self, function, bound=1, **options):
        return lowered(function, fc.encrypted(8, bound=bound), config=None, **options).interface

    def test_the_ring_is_the_smallest_that_is_secure(self):
        for function in (lambda x: x + 1, lambda x: x**2, lambda x: x**31):
            config = self.chosen(function).config
            assert config.security_bits >= 128
            with pytest.raises(ParameterError):
                fh.CkksConfig.for_depth(
                    config.max_depth,
                    scale_bits=config.scale_bits - 1,
                    slots=config.num_slots // 2,
                    base_bits=config.scale_bits + 2,
                )

    def test_the_scale_follows_the_precision(self):
        for bits in (12, 24, 40):
            assert (
                2.0 ** -(bits + 1.1)
                < self.chosen(torch.square, precision_bits=bits).error_bound
                <= 2.0**-bits
            )

    def test_too_deep(self):
        def squares(x):
            for _ in range(200):
                x = x * x
            return x

        with pytest.raises(TransformError, match=r"needs depth 200.* 3523 bits"):
            self.chosen(squares, bootstraps="never")
        with pytest.raises(TransformError, match="amplifies its noise beyond any bound"):
            self.chosen(squares)
        with pytest.raises(TransformError, match=r"needs depth 3, .* has 2"):
            lowered(lambda x: x**5, (8,), config=toy(2))

    def test_a_precision_out_of_reach(self):
        with pytest.raises(TransformError, match=r"precision_bits=60 needs .* or 4\d bits"):
            self.chosen(torch.square, precision_bits=60)
        with pytest.raises(TransformError, match=r"needs a scale of 2\^5\d .* has 2\^45"):
            lowered(torch.square, (8,), precision_bits=44)
        with pytest.raises(
            TransformError, match=r"at most 4\.7e-10, and the best ones add .* SiLU"
        ):
            self.chosen(torch.relu, precision_bits=30)

    def test_a_range_beyond_a_double(self):
        with pytest.raises(TransformError, match=r"result may reach .* samples"):
            self.chosen(torch.exp, bound=100)
        with pytest.raises(TransformError, match="leaves out 0"):
            lowered(torch.div, (8,), fc.message(8))

    def test_the_forecast_counts_the_noise_of_narrow_special_primes(self, backend):
        config = with_prime_sizes(7, [50, 40, 40, 40], [50], (1, 1, 1, 1))
        agree(lambda x: x + x.roll(1), [uniform(64)], backend, config=config)


def test_samples_narrow_a_range_and_do_not_stay():
    model, samples = nn.Sequential(nn.Linear(16, 4), nn.Tanh()).double(), 0.1 * uniform(50, 16)
    wide, narrow = (
        lowered(model, fc.encrypted((1, 16), bound=4, samples=s)) for s in (None, samples)
    )
    assert depth(narrow) < depth(wide)
    assert narrow.workspace == {}
    low, high = narrow.interface.outputs.range
    assert low < model(samples).min() < model(samples).max() < high < 1


@dataclass(frozen=True)
class SigmoidToTanh:
    def __call__(self, compilation):
        new = fc.Rewriter(compilation)

        def rule(node):
            if node.attributes.get("function") == "sigmoid":
                return new.builder.emit(
                    node.operation, [new[node.operands[0]]], {"function": "tanh"}
                )
            return None

        return new.rewrite(rule), fc.Report(decisions=("swapped",))


def test_a_users_own_passes():
    seen, x = [], uniform(4)
    pipeline = fc.default_pipeline().before("linearize", SigmoidToTanh()).after("pack", seen.append)
    compilation = lowered(torch.sigmoid, (4,), pipeline=pipeline)
    assert distance(fc.evaluate(compilation, x), x.tanh()) < 2**-12
    assert report(compilation, "sigmoid_to_tanh").decisions == ("swapped",)
    assert seen[0].reports[-1].name == "pack"


@pytest.mark.parametrize(
    ("broken", "cause"),
    [(lambda c: c.material_bindings.clear() or 1 / 0, "ZeroDivision"), (lambda c: 3, "found int")],
)
def test_a_failed_pass_leaves_the_last_good_compilation(broken, cause):
    with pytest.raises(TransformError, match=f"^pass <lambda>: .*{cause}") as raised:
        lowered(mlp(), (1, 16), pipeline=fc.default_pipeline().after("pack", broken))
    last = raised.value.compilation
    assert (raised.value.stage, last.reports[-1].name) == ("pass <lambda>", "pack")
    assert fc.lower(last, config=toy()).interface.error_bound < 2**-12


@pytest.mark.parametrize(
    "name", ["linearize", "infer_ranges", "approximate_activations", "pack", "select_parameters"]
)
def test_a_missing_pass_is_named(name):
    wanted = name.title().replace("_", "")
    with pytest.raises(TransformError, match=wanted):
        lowered(mlp(), (1, 16), pipeline=fc.default_pipeline().without(name))


def test_a_pipeline_refuses_what_is_no_pass():
    with pytest.raises(ParameterError, match="has no pass 'typo', only"):
        fc.default_pipeline().without("typo")
    for item, cause in ((passes.Fuse, "a callable instance"), ("typo", "no plugin has")):
        with pytest.raises(ParameterError, match=cause):
            lowered(torch.square, (4,), pipeline=[item])


class TestEagerPrograms:
    @pytest.fixture
    def captured(self, engine):
        def function(x):
            y = engine.add(*(engine.rotate_with_key(x, engine.rotation_key(k)) for k in (1, 2)))
            y = engine.rescale_to_next_depth(engine.relinearize(engine.multiply(y, y)))
            return engine.conjugate(engine.rotate_with_key(y, engine.rotation_key(3)))

        self.x = uniform(64)
        self.input = engine.encrypt_message(self.x)
        self.expected = function(self.input)
        return fc.capture_eager(function, arguments={"x": self.input})

    def test_lowering_keeps_the_bits_with_less_work(self, captured, backend, engine):
        compilation = fc.lower(captured)
        assert len(compilation.program.operations) == len(captured.program.operations) - 3
        assert same(backend.link(compilation).run(self.input), self.expected)
        assert error(engine, self.expected, fc.evaluate(compilation, self.x)) < 1e-7

    def test_an_assignment_and_preserve_survive_lowering(self, captured, backend, backend_name):
        pipeline = [
            passes.AssignImplementations({"ckks.rotate": "cpu", "ckks.negate": "cpu"}),
            *fc.default_pipeline(),
            passes.LowerOperations(preserve=["ckks.rescale"]),
        ]
        compilation = fc.lower(captured, pipeline=pipeline[1:])
        assert not any(
            name.startswith("ckks.") and name != "ckks.rescale" for name in inventory(compilation)
        )
        assert inventory(compilation)["ckks.rescale"] == 1
        assert same(backend.link(compilation).run(self.input), self.expected)
        with pytest.raises(StateError, match="no meaning in the clear"):
            fc.evaluate(compilation, self.x)
        assigned = fc.lower(captured, pipeline=pipeline)
        kept = [node.name for node in assigned.program.operations if node.implementation == "cpu"]
        assert kept == ["ckks.rotate"] * 3
        assert assigned.reports[0].diagnostics == ("the Program has no ckks.negate",)

    def test_other_parameters_and_releases_are_refused(self, captured):
        with pytest.raises(TransformError, match="already has"):
            fc.lower(captured, config=toy())
        with pytest.raises(TransformError, match="need an error bound"):
            fc.lower(captured, releases=1)
        with pytest.raises(TransformError, match="need an error bound"):
            fc.lower(lowered(torch.square, (4,)), precision_bits=44)


TEXT = """
ringloom.program 1
parameters null
input "x" %x : tensor[3]<encrypted=True>
material "w" %w : tensor[2,3]<encrypted=False>
%bounded = tensor.within(%x) {"low": -2, "high": 2}
%y = tensor.matmul(%w, %bounded)
%z = tensor.power(%y) {"exponent": 2}
return %z
"""


def test_a_program_from_text_or_a_builder(backend):
    b = Builder()
    (x,) = b.emit("tensor.within", [b.input("x", TensorType((3,), True))], {"low": -2, "high": 2})
    y = b.emit("tensor.matmul", [b.material("w", TensorType((2, 3), False)), x])
    program = b.finish(b.emit("tensor.power", y, {"exponent": 2})[0])
    assert program.to_text() == Program.parse(TEXT).to_text()
    with pytest.raises(MaterialError, match="'w' must be bound"):
        fc.lower(program)
    w, x = uniform(2, 3), 2 * uniform(3)
    compilation = fc.lower(fc.Compilation(program, {"w": w}), config=toy())
    assert distance(deployed(compilation, backend)(x), (w @ x) ** 2) < 1e-7


def test_a_drawing_is_coloured_by_level_and_keeps_text_as_text():
    name = 'a"]; b -> c [label="\\N&lt;\n'
    captured = fc.capture(lambda **x: x[name] * uniform(4), inputs={name: fc.encrypted(4)})
    pipeline = [*fc.default_pipeline(), passes.LowerOperations(["ckks.rescale"])]
    dot = fc.lower(captured, config=toy(), pipeline=pipeline).program.to_dot()
    colours = dict(re.findall(r'fillcolor=(\w+), label="(\w+)\.', dot))
    assert colours.items() >= {"lightblue": "tensor", "palegreen": "ckks", "orange": "rns"}.items()
    assert r'label="a\"]; b -> c [label=\"\\N&amp;lt;\\n"' in dot
    assert "b -> c" not in re.sub(r'"(?:[^"\\]|\\.)*"', "", dot)
