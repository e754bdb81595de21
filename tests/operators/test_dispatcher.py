"""What PyTorch asks of an operator. `ringloom-conformance` checks the results on each backend."""

import pytest
import torch

from ringloom import operators
from ringloom.backend import OperationBackend, bindings, ckks
from ringloom.errors import LinkError, ParameterError, StateError
from ringloom.operators.schemas import OPERATORS
from ringloom.ops.rns import PRIMITIVES
from ringloom.plugin import Backend
from ringloom_conformance.cases import cases
from ringloom_conformance.dispatching import arguments, operators_for
from ringloom_conformance.rings import CONFIGS
from ringloom_conformance.samples import sample, scattered

CONFIG = CONFIGS["fifty"]
BASIS, SPECIAL = torch.tensor(CONFIG.q_moduli), torch.tensor(CONFIG.p_moduli)
X = torch.ones(2, 5, CONFIG.N, dtype=torch.int64)
KEY = torch.ones(2, 3, 7, CONFIG.N, dtype=torch.int64)


def call_of(name, config=CONFIG):
    operator = OPERATORS[name]
    given = sample(
        config, next(c for c in cases(config, (2,), [1]) if operator in operators_for(c))
    )
    return given, arguments(operator, given, [x.clone() for x in given.operands])


def results_of(name, function, values):
    results = function(*values)
    return (
        values[:1] if OPERATORS[name].mutates else results if name.endswith("many") else [results]
    )


def test_each_primitive_is_an_operator_and_only_underscored_schemas_mutate():
    assert {primitive.name.replace(".", "_") for primitive in PRIMITIVES} < set(OPERATORS)
    for name in OPERATORS:
        assert getattr(torch.ops.ringloom, name).default._schema.is_mutable == name.endswith("_")


@pytest.mark.parametrize("word", ["fifty", "int32"])
@pytest.mark.parametrize("name", OPERATORS)
def test_opcheck(name, word):
    values = call_of(name, CONFIGS[word])[1]
    outcome = torch.library.opcheck(getattr(torch.ops.ringloom, name).default, tuple(values))
    assert set(outcome.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", OPERATORS)
def test_a_wrapper_traces_as_one_graph(name):
    given, values = call_of(name)
    compiled = torch.compile(getattr(operators, name), fullgraph=True, backend="aot_eager")
    assert all(map(torch.equal, results_of(name, compiled, values), given.expected))


def test_inductor_compiles_a_chain_with_a_mutation():
    def chain(x, key, basis, special):
        turned = operators.ckks_rotate(x, key, basis, special, CONFIG.digits, 1)
        operators.rns_add_(turned, x, basis)
        return operators.ckks_rescale(turned, basis, basis[:-1])

    values = X, KEY, BASIS, SPECIAL
    assert torch.equal(torch.compile(chain, fullgraph=True)(*values), chain(*values))


@pytest.mark.parametrize("name", ["rns_add_", "rns_ntt_", "ckks_rotate", "rns_convert"])
def test_any_strides_give_the_same_bits(name):
    given = call_of(name)[0]
    for layout in (scattered, lambda x: x.mT.contiguous().mT):
        values = arguments(OPERATORS[name], given, list(map(layout, given.operands)))
        assert all(
            map(torch.equal, results_of(name, getattr(operators, name), values), given.expected)
        )


def test_a_mutation_may_overlap_its_other_operand_and_is_seen_by_torch():
    data = torch.arange(3).view(3, 1, 1).repeat(1, 5, CONFIG.N)
    version = data._version
    operators.rns_add_(data[1:], data[:-1], BASIS)
    assert data[:, 0, 0].tolist() == [0, 1, 3]
    assert data._version > version


def test_a_device_with_no_plugin_fails_with_no_fallback():
    elsewhere = OperationBackend([Backend("other", "cuda", {})])
    with operators.served_by(elsewhere), pytest.raises(LinkError, match="operands are on cpu"):
        operators.rns_add(X, X, BASIS)


def test_the_cuda_key_has_a_kernel_that_asks_for_a_cuda_plugin(monkeypatch):
    """Without a GPU, only a tensor that claims to be on one can be sent down that key."""
    monkeypatch.setattr(torch.Tensor, "device", torch.device("cuda:0"))
    monkeypatch.setattr(operators.kernels, "_check_table", lambda *arguments: None)
    for module in (bindings, ckks):
        monkeypatch.setattr(module, "as_device", torch.device)
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    with (
        operators.served_by(OperationBackend(["reference"])),
        pytest.raises(LinkError, match="on cuda:0, but reference is for cpu"),
    ):
        torch.ops.ringloom.rns_add.default.redispatch(keys, X, X, BASIS)


@pytest.mark.parametrize("log_n", range(4, 18))
@pytest.mark.parametrize("dtype", [torch.int64, torch.int32], ids=str)
def test_meta_tensors_get_their_shape_down_to_the_last_prime(log_n, dtype):
    x = torch.empty(2, 3, 1 << log_n, dtype=dtype, device="meta")
    result = operators.ckks_rescale(x, BASIS[:3], BASIS[:1])
    assert (result.shape, result.device.type) == ((2, 1, 1 << log_n), "meta")


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("rns_add", (X, X, BASIS[:4]), r"operand 1 needs .* \[2, 4, 128\]"),
        ("rns_add", (X, X.int(), BASIS), "operand 2 needs a torch.int64"),
        ("rns_add", (X.double(), X.double(), BASIS), "int64 or int32, found torch.float64"),
        ("rns_add", (X, X, BASIS + 2), "must be a prime"),
        ("rns_add", (X, X, BASIS * 0), "must be a prime"),
        ("rns_add", (X, X, BASIS[[0] * 5]), "distinct"),
        ("rns_add", (X, X, BASIS.double()), "basis must be an int64 or int32 tensor"),
        ("rns_add", (X, X, BASIS.to("meta")), "on the CPU"),
        ("rns_add", (X, X.to("meta"), BASIS), "one device"),
        ("rns_add", (X[0, 0], X, BASIS), r"\[\*axes, limb, N\]"),
        ("rns_add", (X[..., :100], X[..., :100], BASIS), "power of two"),
        ("rns_add", (X[:0], X[:0], BASIS), "no empty axis"),
        ("rns_add_", (X[0].clone(), X, BASIS), "does not fit in place"),
        ("rns_add_", (X[0].expand_as(X), X, BASIS), "expanded"),
        ("rns_add_scalars", (X, BASIS, BASIS[:, None].repeat(1, 2)), "two residues"),
        ("rns_add_scalars", (X, BASIS, X[0, :, :3]), r"tensor \[limb, 2\]"),
        ("rns_sum_products", ([], BASIS), "expected tensors"),
        ("rns_mod_down", (X, BASIS, SPECIAL), "rows|primes"),
        ("ckks_rescale", (X, BASIS, BASIS[1:]), "first primes of basis"),
        ("ckks_multiply", (X[0], X[0], BASIS), "2 or 3 components"),
        ("ckks_rotate", (X, KEY[:, :2], BASIS, SPECIAL, [2, 2, 1], 1), "operand 2 needs"),
        ("ckks_rotate", (X, KEY, BASIS, SPECIAL, [2, 2], 1), "do not cover 5 rows"),
        ("ckks_rotate_many", (X, [KEY], BASIS, SPECIAL, [2, 2, 1], [1, 2]), "a step for each key"),
    ],
)
def test_bad_arguments_are_refused_before_any_kernel(name, values, message):
    with pytest.raises((ParameterError, StateError), match=message):
        getattr(operators, name)(*values)
