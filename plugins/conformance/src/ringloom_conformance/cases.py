"""The suite's cases: at least one for every operation that a backend can be asked to run.

A case names an operation and gives its operands' types and its attributes. Each function whose
name ends in `_cases` yields the cases of one family of operations. `batch` is the shape of the
operands' batch axes.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ringloom import CkksConfig
from ringloom.ops import rns
from ringloom.ops.bootstrapping.recipe import Recipe
from ringloom.values import types
from ringloom.values.types import Axes, Domain, IntegerType, NoiseType, PolyType, Primes
from ringloom_conformance.samples import Case


def depths(config: CkksConfig) -> list[int]:
    """Return the first, the middle and the last depth, without repeats."""
    return sorted({0, config.max_depth // 2, config.max_depth})


def rns_cases(config: CkksConfig, primes: Primes, batch: Axes) -> Iterator[Case]:
    """Yield the primitives and the other basic `rns` operations, on polynomials over `primes`."""
    x = PolyType(batch, primes, Domain.NTT)
    coefficients, single = replace(x, domain=Domain.COEFFICIENT), replace(x, axes=())
    for name in ("add", "subtract", "multiply"):
        yield Case(f"rns.{name}", (x, single))
    for name in ("add_scalars", "multiply_scalars"):
        scalars = rns.constant(config, primes, -1, 3**60)
        yield Case(f"rns.{name}", (x,), {"scalars": scalars})
    yield Case("rns.ntt", (coefficients,))
    yield Case("rns.inverse_ntt", (x,))
    yield Case("rns.automorphism", (x,), {"element": 2 * config.N - 3})
    yield Case("rns.convert", (coefficients,), {"primes": config.moduli})
    yield Case("rns.reduce", (IntegerType(batch, 3),), {"primes": primes})
    yield Case("rns.sum_products", (x, single) * 11)
    yield Case("rns.mixed_radix", (replace(coefficients, primes=primes[:4]),))
    for keep in sorted({primes[:-1], primes[1:], primes[1:2]} - {()}):
        yield Case("rns.mod_down", (x,), {"keep": keep})
        yield Case("rns.mod_down", (coefficients,), {"keep": keep})


def ckks_cases(config: CkksConfig, depth: int, batch: Axes) -> Iterator[Case]:
    """Yield the operations on ciphertexts at `depth`, and those that encrypt or make keys."""
    primes, scale = config.primes_at(depth), 2.0**20
    x = types.CiphertextType.at(config, (2, *batch), depth, scale)
    single, product = replace(x, axes=(2,)), replace(x, axes=(3, *batch))
    plain = types.PlaintextType.at(config, batch, depth, scale)
    state = {"depth": depth, "scale": scale}
    for name in ("add", "subtract", "multiply"):
        yield Case(f"ckks.{name}", (single, x))
    yield Case("ckks.subtract", (x, product))
    yield Case("ckks.negate", (x,))
    yield Case("ckks.add_plaintext", (single, plain))
    yield Case("ckks.multiply_plaintext", (single, plain))
    yield Case("ckks.sum_plaintext_products", (x, single, x, *[plain] * 3))
    yield Case("ckks.add_scalar", (x,), {"value": 0.3 - 2j})
    yield Case("ckks.multiply_scalar", (x,), {"value": -0.3 + 2j, "scale": scale})
    yield Case("ckks.to_coefficients", (x,))
    yield Case("ckks.to_ntt", (replace(x, domain=Domain.COEFFICIENT),))
    yield Case("ckks.embed", (IntegerType(batch, 2),), state)
    yield Case("ckks.drop", (x,), {"depth": config.max_depth})
    yield Case("ckks.stack", (x, x))
    yield Case("ckks.take", (replace(x, axes=(2, 3, *batch)),), {"index": 1})
    yield Case("ckks.sum_batch", (replace(x, axes=(2, 3, *batch)),), {"axis": 0})

    relinearization = types.RelinearizationKeyType.of(config)
    rotations = [types.RotationKeyType.of(config, d, step) for d, step in ((0, 1), (depth, -3))]
    yield Case("ckks.relinearize", (product, relinearization))
    yield Case("ckks.rotate", (x, rotations[1]))
    yield Case("ckks.rotate_many", (x, *rotations))
    yield Case("ckks.conjugate", (x, types.ConjugationKeyType.of(config)))
    split = {"special": config.p_moduli, "digits": config.digits}
    yield Case("rns.mod_up", (PolyType(batch, primes, Domain.NTT),), split)
    raised = PolyType((len(rotations[1].digits), *batch), rotations[1].primes, Domain.NTT)
    yield Case("rns.key_product", (raised, relinearization))
    yield Case("ckks.rotation_digits", (x,))
    digits = replace(raised, primes=config.special_primes_for(primes) + primes)
    yield Case("ckks.rotate_with_digits", (x, digits, rotations[0]))
    if depth < config.max_depth:
        divisor = math.prod(config.q_groups[-1 - depth])
        yield Case("ckks.rescale", (replace(product, scale=scale * divisor),))
        operands = (single, replace(x, scale=float(divisor)), relinearization)
        yield Case("ckks.multiply_relinearize_rescale", operands)

    secret, noise = types.SecretKeyType.of(config), NoiseType(batch)
    uniform = PolyType(batch, primes, Domain.NTT)
    yield Case("rlwe.secret_key", (NoiseType(()),))
    yield Case("rlwe.sample", (secret, uniform, NoiseType(batch, 2)), {"to": x})
    draws = (noise, NoiseType((2, *batch)), IntegerType(batch, 2))
    yield Case("rlwe.encrypt", (types.PublicKeyType.of(config), *draws), state)
    yield Case("rlwe.decrypt", (product, secret), {"rows": min(3, len(primes))})
    yield Case("rlwe.read", (plain,), {"rows": min(3, len(primes))})
    for key in (relinearization, rotations[1]):
        uniform, noise = replace(key.poly, axes=key.axes[1:]), NoiseType(key.axes[1:])
        yield Case("rlwe.switching_key", (secret, uniform, noise), {"to": key})
    rows = replace(uniform, axes=())
    yield Case("rlwe.hide_digits", (rows, uniform, noise, rows), {"to": key})


def circuit_cases(config: CkksConfig, depth: int, batch: Axes) -> Iterator[Case]:
    """Yield the fused `rns` operations that evaluate polynomials and linear transforms."""
    primes, key = config.primes_at(depth), types.RelinearizationKeyType.of(config)
    x = types.CiphertextType.at(config, (2, *batch), depth, 2.0**20)
    yield Case("rns.embedding", (IntegerType(batch),), {"primes": primes})
    weights = sum((rns.constant(config, primes, 5**k, -(7**k)) for k in range(30, 35)), ())
    yield Case("rns.combine", (x,) * 5, {"weights": weights, "constant": weights[: len(primes)]})
    rotation_keys = [
        types.RotationKeyType.of(config, depth * (step % 2), step) for step in (1, -3, 4)
    ]
    raised = PolyType(batch, config.special_primes_for(primes) + primes, Domain.NTT)
    yield Case("rns.raised_rotate", (raised, replace(raised, primes=primes), rotation_keys[0]))
    for period, keys, terms in [
        (config.num_slots, rotation_keys, [(0, -1), (0, 2), (1, 0), (0, 0), (1, 1)]),
        (config.N // 16, rotation_keys[:1], [(0, 0), (1, -1)]),
        (1, [], [(0, -1)]),
    ]:
        diagonals = types.DiagonalsType.of(config, len(terms), depth, period)
        yield Case("rns.hoisted_sums", (x, diagonals, *keys), {"terms": terms})
    if depth < config.max_depth:
        yield Case("rns.multiply_add", (key, *[x] * 7), {"depth": depth})
    yield Case("rns.sum_tensor_products", (x,) * 15, {"addends": 1})
    yield from row_subset_cases(config, depth, batch)


def row_subset_cases(config: CkksConfig, depth: int, batch: Axes) -> Iterator[Case]:
    """Yield the steps of a key switch on a subset of the rows, as sharding by limb uses them.

    The key products use two subsets: a special prime alone, and that prime with every second prime
    of Q.
    """
    primes, special = config.primes_at(depth), config.p_moduli
    digits = types.RelinearizationKeyType.of(config, depth).digits
    coefficients, element = PolyType(batch, primes, Domain.COEFFICIENT), 2 * config.N - 3
    dropped, kept = replace(coefficients, primes=special), PolyType(batch, primes[::2], Domain.NTT)
    yield Case("rns.divide_out", (dropped, kept), {"element": element})
    yield Case("rns.extend", (coefficients,), {"digits": digits, "primes": special + primes[::2]})
    for of_q in ((), primes[::2]):
        rows, factor = special[:1] + of_q, math.prod(special)
        key = PolyType((2, len(digits)), rows, Domain.NTT)
        addends = [kept, replace(kept, primes=rows)] if of_q else []
        attributes = {"digits": digits, "factor": factor, "element": element}
        yield Case("rns.switch_rows", (coefficients, key, *addends), attributes)
        terms = [(0, -1), (0, 1), (1, 0), (0, 0)]
        diagonals = types.DiagonalsType((len(terms),), rows, config.N)
        raised = replace(key, axes=(len(digits), *batch))
        x = [replace(kept, axes=(2, *batch))] if of_q else []
        attributes = {"elements": (5, element), "terms": terms, "factor": factor}
        yield Case("rns.hoisted_rows", (diagonals, raised, key, key, *x), attributes)


def composed_cases(config: CkksConfig, batch: Axes = ()) -> Iterator[Case]:
    """Yield polynomial evaluation, linear transforms and the steps of a bootstrap.

    `config` must be parameters with a bootstrap.
    """
    x = types.CiphertextType.at(config, (2, *batch), 0, config.default_scale)
    key, steps = types.RelinearizationKeyType.of(config), [(0, 0), (0, 1), (4, 1), (8, 0), (-4, 0)]
    yield Case("ckks.move", (x,), {"depth": 2, "scale": 1.1 * x.scale})
    yield Case("ckks.double_angle", (x, key))
    yield Case("ckks.polynomial", (x, key), {"coefficients": [1, 2j, 0, 3, 4, 5], "chebyshev": 1})
    rotation_keys = [types.RotationKeyType.of(config, 0, step) for step in (1, 4, -4)]
    operands = (x, types.DiagonalsType.of(config, 5, 0, 2), *rotation_keys)
    yield Case("ckks.linear_transform", operands, {"steps": steps, "scale": x.scale})
    operands = (
        x,
        x,
        types.DiagonalsType.of(config, 2, 0, 2),
        types.DiagonalsType.of(config, 3, 0, 32),
    )
    attributes = {"counts": (2, 3), "steps": [(4, 0), (0, 1), *steps[2:]], "scale": x.scale}
    yield Case("ckks.sum_transforms", (*operands, *rotation_keys), attributes)
    last = x.at(config, x.axes, config.max_depth, x.scale)
    into, back = types.EncapsulationKeyType.of(config), types.DecapsulationKeyType.of(config)
    yield Case("ckks.switch_key", (last, into))
    yield Case("ckks.mod_raise", (last, into, back), {"scale": 2.0**60})
    for to in (into, back):
        draws = replace(to.poly, axes=to.axes[1:]), NoiseType(to.axes[1:]), NoiseType(())
        yield Case("rlwe.sparse_key", (types.SecretKeyType.of(config), *draws), {"to": to})
    # This case has more baby steps and more sums than one launch of the CUDA kernel takes.
    rotation_keys = [types.RotationKeyType.of(config, 0, step) for step in range(1, 19)]
    terms = [(number, k) for number in range(5) for k in range(-1, 18) if (number, k) != (1, 6)]
    diagonals = types.DiagonalsType.of(config, len(terms), 0, 2)
    yield Case("rns.hoisted_sums", (x, diagonals, *rotation_keys), {"terms": terms})


def short_key_switch_cases(config: CkksConfig, batch: Axes = ()) -> Iterator[Case]:
    """Yield the operations that switch a key, at the first and the last depth that can rescale."""
    for depth in (0, config.max_depth - 1):
        for case in (*ckks_cases(config, depth, batch), *circuit_cases(config, depth, batch)):
            has_key = any(isinstance(x, types.SwitchingKeyType) for x in case.operands)
            if has_key or case.operation in ("ckks.rotation_digits", "rns.hoisted_sums"):
                yield case


def bootstrap_case(config: CkksConfig, batch: Axes = ()) -> Case:
    """Return a bootstrap of all slots, for the kind of messages that `config` was made for."""
    x = types.CiphertextType.at(config, (2, *batch), config.max_depth, config.default_scale)
    recipe = Recipe(
        config,
        slots=config.num_slots,
        periodic=0,
        bound=1.0,
        key_size="fast",
        second_pass_bits=0,
        scale=config.default_scale,
    )
    return Case("ckks.bootstrap", (x, *recipe.required_keys), recipe.attributes)


def cases(config: CkksConfig, batch: Axes = (), at: Sequence[int] | None = None) -> Iterator[Case]:
    """Yield the cases that suit any parameters, with or without a bootstrap.

    They are the `rns_cases`, `ckks_cases` and `circuit_cases` at each depth in `at`, and then the
    `rns_cases` over QP. By default `at` is the first, the middle and the last depth.
    """
    for depth in at or depths(config):
        yield from rns_cases(config, config.primes_at(depth), batch)
        yield from ckks_cases(config, depth, batch)
        yield from circuit_cases(config, depth, batch)
    yield from rns_cases(config, config.moduli, batch)
