"""Multiply an encrypted vector by a public matrix, in one depth, in both layouts."""

import argparse
import functools

import torch
from common import add_secure_flag, error_stats, print_table, ring_options, show_ring, time_ms

import ringloom as fh
from ringloom.circuits import LinearTransform


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_secure_flag(parser)
    args = parser.parse_args()
    engine = fh.CkksEngine(show_ring(fh.CkksConfig.for_depth(1, **ring_options(args))))
    matrix = torch.randn(10, 64, dtype=torch.float64) / 8
    x = 2 * torch.rand(64, dtype=torch.float64) - 1

    rows = []
    for layout, message in {"padded": x, "periodic": x.repeat(engine.num_slots // 64)}.items():
        transform = LinearTransform.from_matrix(
            matrix, engine.config, periodic=layout == "periodic"
        )
        keys = engine.create_evaluation_keys(engine.secret_key, circuits=[transform])
        call = functools.partial(
            transform, fh.Evaluator(engine, keys), engine.encrypt_message(message)
        )
        times, result = time_ms(call, warmup=1, runs=5, device=engine.device)
        error = error_stats(engine.decrypt_message(result)[:10], matrix @ x)["max_abs"]
        rows.append([layout, len(keys), f"{times['median_ms']:.1f}", f"{error:.1e}"])
    print_table(["layout", "keys", "ms", "largest error"], rows)


if __name__ == "__main__":
    main()
