"""Linear transforms that are added share their giant steps and their rescale."""

import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend
from ringloom.distributed import ByBatch, ByLimb, ByRotation
from ringloom.errors import StateError
from ringloom.ops.linear_transform import sum_transforms
from ringloom.values.types import CiphertextType, DiagonalsType, RotationKeyType
from support.compiling import agree, deployed, inventory, lowered, toy, uniform
from support.rings import same


def wide_layer():
    """Its operand fills four ciphertexts of the toy ring, and its result one."""
    weights = uniform(256, 64) / 64
    return lambda x: x @ weights


def giant_steps(compilation, backend):
    choices = deployed(compilation, backend).executable.manifest.choices
    return sum(choice.operation == "rns.raised_rotate" for choice in choices)


def test_the_blocks_of_a_wide_layer_become_one_sum_that_shares_giant_steps_and_keys(backend):
    layer = wide_layer()
    merged = agree(layer, [uniform(256)], backend)
    apart = lowered(layer, (256,), pipeline=fc.default_pipeline().without("merge_transforms"))
    assert inventory(apart)["ckks.linear_transform"] == 4
    assert inventory(merged)["ckks.linear_transform"] == 0
    assert inventory(merged)["ckks.sum_transforms"] == 1
    assert set(merged.program.required_keys) == set(apart.program.required_keys)
    assert giant_steps(apart, backend) == 4 * giant_steps(merged, backend) > 0


def test_a_transform_with_a_second_use_stays_apart(backend):
    first, second = uniform(64, 64) / 64, uniform(64, 64) / 64

    def shared(x, y):
        product = x @ first
        return product + y @ second, product

    compilation = agree(shared, [uniform(64), uniform(64)], backend)
    assert inventory(compilation)["ckks.sum_transforms"] == 0


@pytest.mark.parametrize("kind", [ByBatch, ByLimb, ByRotation])
def test_shards_give_the_same_bits(backend, backend_name, kind):
    deployment = deployed(lowered(wide_layer(), (256,)), backend)
    x, sharding = deployment.client.encrypt(uniform(256)), kind(["cpu", "cpu"])
    sharded = OperationBackend([backend_name], workspace={"sharding": sharding})
    result = sharding.gather(sharded.link(deployment.compilation).run(x))
    assert same(result, deployment.executable.run(x))


def test_a_saved_sum_gives_the_same_results(tmp_path):
    compilation, x = lowered(wide_layer(), (256,)), uniform(256)
    fh.serialization.save_model(compilation, tmp_path / "model")
    loaded = fh.serialization.load_compilation(tmp_path / "model", security_bits=None)
    assert torch.equal(fc.evaluate(loaded, x), fc.evaluate(compilation, x))


def test_operands_that_do_not_fit_are_refused():
    config = toy()
    x, deeper = (CiphertextType.at(config, (2,), depth, 2.0**45) for depth in (0, 1))
    one, key = DiagonalsType.of(config, 1, 0, 2), RotationKeyType.of(config, 0, 1)
    fitting = {"counts": (1, 1), "steps": ((0, 0), (1, 0)), "scale": x.scale}
    assert sum_transforms.infer(config, [x, x, one, one, key], fitting)[0].depth == 1
    for operands, changes, cause in [
        ([x, deeper, one, one, key], {}, "at one depth"),
        ([x, x, one, x, key], {}, "encoded diagonals"),
        ([x, x, one, one, x], {}, "rotation keys after"),
        ([x, x, one, one], {}, r"steps \[1\] are missing"),
        ([x, x, one], {}, "for each transform"),
        ([x, x, one, one, key], {"counts": (2, 0)}, "for each transform"),
    ]:
        with pytest.raises(StateError, match=cause):
            sum_transforms.infer(config, operands, fitting | changes)
