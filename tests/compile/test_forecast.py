import pytest
import torch
from torch import nn

import ringloom as fh
from ringloom.backend import OperationBackend
from ringloom.backend.constants import Constants
from ringloom.compile.passes import ForecastResources
from ringloom.ir import Builder, Compilation, Report, TensorType
from ringloom.ops.bootstrapping.operation import bootstrap
from ringloom.ops.bootstrapping.recipe import Recipe
from ringloom.ops.work import work_of
from ringloom.plugin import CiphertextType, CkksConfig, operation
from support.compiling import lowered

CONFIG = fh.CkksConfig.for_bootstrap(2, slots=32, security_bits=None, messages="real")
FRESH = CiphertextType.at(CONFIG, (2,), 0, CONFIG.default_scale)


@operation("forecast_test.blank")
def blank(config: CkksConfig, x: CiphertextType) -> CiphertextType:
    return x


class Expanding(Builder):
    def _place(self, node):
        return self.expand(node) if node.operation.expansion else super()._place(node)


def refreshing(bounds, batch=(), builder=Builder):
    b = builder(CONFIG)
    x = b.input("x", CiphertextType.at(CONFIG, (2, *batch), 2, CONFIG.scale_at(2)))
    usual = {"slots": 32, "periodic": 1, "key_size": "fast", "second_pass_bits": 0}
    usual["scale"] = CONFIG.default_scale
    wanted = Recipe(CONFIG, bound=1.0, **usual).required_keys
    keys = [b.material(key.name, key) for key in wanted]
    for number, bound in enumerate(bounds):
        b.source = f"layer{number}"
        x = bootstrap(b, x, *keys, bound=bound, **usual)
    return b.finish(x)


def forecast(program):
    return ForecastResources()(Compilation(program))[1]


def test_bootstraps_count_ciphertexts_and_work_is_that_of_the_operations():
    program = refreshing([1.0, 0.5], batch=(3,))
    stats = forecast(program).stats
    assert stats["bootstraps"] == 6
    works = [
        work_of(CONFIG, x.operation, x.operand_types, x.attributes) for x in program.operations
    ]
    assert stats["work"] == pytest.approx(sum(works))


@pytest.mark.parametrize("bounds", [[1.0], [1.0, 1.0, 1.0], [1.0, 0.5, 0.25]])
def test_memory_covers_what_linking_encodes_and_plans(bounds, monkeypatch):
    encoded, encode = [], Constants.encode

    def recording(*arguments):
        encoded.append(encode(*arguments))
        return encoded[-1]

    monkeypatch.setattr(Constants, "encode", recording)
    program = refreshing(bounds)
    keys = {
        symbol: torch.zeros(ref.type.shape(CONFIG), dtype=CONFIG.dtype)
        for symbol, ref in program.materials.items()
    }
    planned = OperationBackend(["cpu"]).link(Compilation(program, keys)).manifest.peak_bytes
    stats = forecast(program).stats
    assert stats["bootstrap_bytes"] == sum(data.nbytes for data in encoded)
    working = stats["ciphertext_bytes"] + stats["scratch_bytes"]
    assert stats["memory_bytes"] == stats["key_bytes"] + stats["bootstrap_bytes"] + working
    assert planned <= working <= 2 * planned


def test_a_fully_expanded_program_shares_the_same_transforms():
    whole, expanded = (
        forecast(refreshing([1.0] * 2, builder=builder)).stats for builder in (Builder, Expanding)
    )
    assert expanded["bootstrap_bytes"] == whole["bootstrap_bytes"] > 0
    assert expanded["work"] > 0


def test_a_plugins_operation_counts_and_host_values_do_not():
    b = Builder(CONFIG)
    public = b.input("public", TensorType((1 << 20,), False))
    b.emit("tensor.reshape", [public], {"shape": (2, 1 << 19)})
    stats = forecast(b.finish(blank(b, b.input("x", FRESH)))).stats
    assert stats["memory_bytes"] == stats["ciphertext_bytes"] == 2 * FRESH.nbytes(CONFIG)
    assert stats["work"] > 0


def test_the_table_has_a_row_for_each_layer():
    rows = [line.split() for line in forecast(refreshing([1.0, 1.0])).decisions[1:]]
    assert rows == [
        ["50.0%", "1", "2", "0", "0", "layer0"],
        ["50.0%", "1", "0", "0", "0", "layer1"],
    ]


def test_the_last_report_prints_the_weights_of_each_layer():
    model = nn.Sequential(nn.Linear(16, 8), nn.Sigmoid(), nn.Linear(8, 3))
    report = lowered(model, (16,)).reports[-1]
    layers = [line.rpartition(", in ")[2] for line in report.decisions[1:]]
    assert layers == ["0 (Linear)", "1 (Sigmoid)", "2 (Linear)"]
    weights = [int(line.split()[4].replace(",", "")) for line in report.decisions[1:]]
    assert sum(weights) == report.stats["weight_bytes"] > 0


def test_a_report_prints_a_line_for_each_item():
    report = Report("mine", {"bytes": 12345, "error": 1 / 3}, ("odd",), ("chose",))
    assert str(report) == "mine\n  bytes: 12,345\n  error: 0.3333\n  odd\n  chose"
