import pytest
import torch

from ringloom import compile as fc
from ringloom.backend.schedule import Step
from ringloom.errors import BudgetError, ExecutionError
from ringloom.execution import Residency
from ringloom.serialization import load_compilation, save_compilation
from support.compiling import deployed, distance, lowered, uniform
from support.placing import Job, as_expected, check_operations, placed

KINDS = ("keys", "plaintexts", "ciphertexts")


def least_budgets(compilation):
    with pytest.raises(
        BudgetError, match=r"one step needs \d+ bytes of .* the budget is 0"
    ) as raised:
        placed(residency=Residency(**dict.fromkeys(KINDS, 0))).link(compilation)
    return raised.value.least_budgets


def within_budgets(residency):
    return all(getattr(residency, k).peak_bytes <= getattr(residency, k).budget for k in KINDS)


def test_every_operation_under_the_least_budgets():
    residencies = []

    def link(compilation):
        residencies.append(Residency(**dict.fromkeys(KINDS, 0)))
        try:
            return placed(residency=residencies[-1]).link(compilation)
        except BudgetError as error:
            residencies[-1] = Residency(**error.least_budgets)
        return placed(residency=residencies[-1]).link(compilation)

    check_operations(link, secrets=True)
    assert all(map(within_budgets, residencies))


def test_every_operation_as_an_eager_call_with_no_room_at_all():
    backend = placed(residency=(residency := Residency(**dict.fromkeys(KINDS, 0))))
    check_operations(
        lambda c: residency.link_placed(backend.registry, backend.workspace, c, True), secrets=True
    )
    assert residency.ciphertexts.misses


@pytest.mark.parametrize("items", [0, 1])
def test_eager_calls_and_a_bootstrap_under_budgets_of_one_item(items):
    plain = Job.on(placed())
    sizes = {"keys": max(key.nbytes for key in plain.keys), "ciphertexts": plain.x.nbytes}
    residency = Residency(
        plaintexts=items * plain.x.nbytes // 6, **{k: items * n for k, n in sizes.items()}
    )
    job = Job.on(placed(residency=residency))
    assert residency.keys.peak_bytes <= sizes["keys"]  # so the keys were made under the budget
    assert as_expected(job(job.x))
    assert all(getattr(residency, kind).misses for kind in KINDS)
    assert residency.keys.writes <= len(job.keys)


@pytest.mark.parametrize("backend_name", ["cpu", "reference"])
def test_an_executable_keeps_to_the_least_budgets_that_it_accepts(backend_name):
    plain = Job.on(placed())
    compilation, residency = plain.captured(), Residency()
    with pytest.raises(BudgetError) as raised:
        placed(backend_name, residency=Residency(**dict.fromkeys(KINDS, 0))).link(compilation)
    least = raised.value.least_budgets
    assert least["keys"] == max(key.nbytes for key in plain.keys)  # so each group was split
    residency = Residency(**least)
    assert as_expected(placed(backend_name, residency=residency).link(compilation).run(plain.x))
    assert within_budgets(residency)


@pytest.mark.parametrize("kind", KINDS)
def test_one_byte_less_is_refused(kind):
    compilation = Job.on(placed()).captured()
    least = least_budgets(compilation)
    with pytest.raises(BudgetError, match=f"needs {least[kind]} bytes of {kind}"):
        placed(residency=Residency(**least | {kind: least[kind] - 1})).link(compilation)


def test_managed_keys_are_bound_without_being_loaded_and_a_budget_can_fall_later(tmp_path):
    residency = Residency()
    job = Job.on(backend := placed(residency=residency))
    residency.offload(job.keys)
    compilation = fc.lower(job.captured(), pipeline=[fc.passes.NarrowKeys()])
    assert fc.prepare_material_bindings(compilation.without_keys(), keys=job.keys) == []
    executable = backend.link(compilation)
    assert residency.keys.misses == 0
    assert as_expected(executable.run(job.x))

    residency.keys.budget = max(key.nbytes for key in job.keys)
    residency.keys.reset()
    assert as_expected(executable.run(job.x))
    assert residency.keys.peak_bytes <= residency.keys.budget
    residency.pin(job.keys.rotation(-1))
    with pytest.raises(ExecutionError, match="their values are in use, are pinned, or"):
        executable.run(job.x)
    residency.keys.budget = 1
    with pytest.raises(BudgetError):
        executable.run(job.x)

    save_compilation(compilation, tmp_path / "all", include_materials=True)
    for source in (compilation, load_compilation(tmp_path / "all", security_bits=None)):
        assert as_expected(placed().link(source).run(job.x))


def test_a_compiled_model_with_a_public_input():
    compilation = lowered(
        lambda x, w: torch.tanh(w @ x) * uniform(1).fill_(3), (5,), fc.message((3, 5))
    )
    deployment, x, w = deployed(compilation, placed()), uniform(5), uniform(3, 5)
    residency = Residency(**least_budgets(deployment.compilation))
    deployment.executable = placed(residency=residency).link(deployment.compilation)
    assert distance(deployment(x, w), 3 * torch.tanh(w @ x)) < 2**-12
    assert within_budgets(residency)


def test_keys_are_read_well_ahead_into_room_that_the_run_has_finished_with(monkeypatch):
    job = Job.on(placed(residency=(residency := Residency())))
    first, *later = (job.keys.rotation(step) for step in (1, 2, 3, -1))

    def one_key_and_then_many(x):
        for _ in range(8):
            x = job.engine.rotate_with_key(x, first)
        return job.engine.rotate_many_with_keys(x, later)

    captured = fc.capture_eager(one_key_and_then_many, arguments={"x": job.x})
    executable = job.engine.backend.link(captured)
    residency.keys.budget = sum(key.nbytes for key in (first, *later))
    residency.keys.offload()
    residency.keys.reset()
    misses_by_step, fill = [], Step.fill

    def counting(step, tensors):
        misses_by_step.append(residency.keys.misses)
        fill(step, tensors)

    monkeypatch.setattr(Step, "fill", counting)
    executable.run(job.x)
    assert misses_by_step[:4] == [2, 3, 4, 4]
    assert residency.keys.misses == 4


def test_an_executable_misses_less_than_lru_on_a_cycle_of_keys():
    job = Job.on(placed(residency=(residency := Residency())))
    keys = [job.keys.rotation(step) for step in (1, 2, 3, -1, -2)]

    def cycle(x):
        for key in keys * 6:
            x = job.engine.rotate_with_key(x, key)
        return x

    executable = job.engine.backend.link(fc.capture_eager(cycle, arguments={"x": job.x}))
    residency.keys.budget, misses = 4 * max(key.nbytes for key in keys) - 1, []
    for run in (cycle, executable.run):
        residency.keys.offload()
        residency.keys.reset()
        run(job.x)
        misses.append(residency.keys.misses)
    assert misses[0] == 30
    assert misses[1] <= 24
