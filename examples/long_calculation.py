"""Iterate x -> 2.8 x (1 - x) far beyond the chain's depth, bootstrapping whenever it runs out.

With --secure it needs about 6 GiB of memory and a minute.
"""

import argparse

import torch
from common import add_secure_flag, error_stats, print_table, ring_options, show_ring

import ringloom as fh
from ringloom.circuits import Bootstrap

STEPS = 25


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_secure_flag(parser)
    args = parser.parse_args()
    config = show_ring(fh.CkksConfig.for_bootstrap(10, messages="real", **ring_options(args)))
    engine, bootstrap = fh.CkksEngine(config), Bootstrap(config)
    print(f"The bootstrap's keys will take {bootstrap.key_bytes / 2**20:,.0f} MiB.")
    keys = engine.create_evaluation_keys(engine.secret_key, circuits=[bootstrap])
    evaluator = fh.Evaluator(engine, keys)

    x = torch.linspace(0.1, 0.9, config.num_slots, dtype=torch.float64)
    encrypted, rows = engine.encrypt_message(x), []
    for step in range(1, STEPS + 1):
        encrypted, x = evaluator.polynomial(encrypted, [0, 2.8, -2.8]), 2.8 * x * (1 - x)
        if encrypted.depth + 2 > config.max_depth:
            encrypted = bootstrap(evaluator, encrypted)
            error = error_stats(engine.decrypt_message(encrypted), x)["max_abs"]
            rows.append([step, 2 * step, f"{error:.1e}"])
    print_table(["bootstrap after step", "depths so far", "largest error"], rows)


if __name__ == "__main__":
    main()
