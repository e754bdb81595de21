"""Apply activation functions to encrypted values, as polynomials of known error and depth."""

import argparse
import math

import torch
from common import add_secure_flag, error_stats, print_table, ring_options, show_ring

import ringloom as fh
from ringloom.circuits import Chebyshev, ReLU

BOUND = 8.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_secure_flag(parser)
    args = parser.parse_args()
    activations: dict[str, Chebyshev | ReLU] = {
        "sigmoid": Chebyshev(lambda x: 1 / (1 + math.exp(-x)), 31, (-BOUND, BOUND)),
        "tanh": Chebyshev(math.tanh, 63, (-BOUND, BOUND)),
        "relu": ReLU(error=0.02, bound=BOUND),
    }
    depth = max(circuit.depth for circuit in activations.values())
    engine = fh.CkksEngine(show_ring(fh.CkksConfig.for_depth(depth, **ring_options(args))))
    evaluator = fh.Evaluator(engine, engine.create_evaluation_keys(engine.secret_key))

    x = torch.linspace(-BOUND, BOUND, engine.num_slots, dtype=torch.float64)
    encrypted, rows = engine.encrypt_message(x), []
    for name, circuit in activations.items():
        result = circuit(evaluator, encrypted)
        error = error_stats(engine.decrypt_message(result), getattr(torch, name)(x))["max_abs"]
        rows.append([name, result.depth, f"{circuit.error:.1e}", f"{error:.1e}"])
    print_table(["function", "depth", "stated error", "largest error"], rows)


if __name__ == "__main__":
    main()
