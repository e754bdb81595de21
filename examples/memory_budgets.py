"""Sum many rotated ciphertexts in a fraction of the memory that they and their keys take."""

import argparse

import torch
from common import add_engine_args, print_table

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend
from ringloom.errors import RingloomError
from ringloom.execution import Residency

STEPS, ROUNDS = range(1, 9), 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_engine_args(parser)
    parser.add_argument("--keys", type=int, default=6, help="how many of the 8 keys fit")
    parser.add_argument("--ciphertexts", type=int, default=4, help="how many ciphertexts fit")
    parser.add_argument("--directory", help="for spill files; by default the temporary one")
    args = parser.parse_args()

    residency = Residency(directory=args.directory)
    backend = OperationBackend(workspace={"residency": residency})
    engine = fh.CkksEngine(args.preset, device=args.device, backend=backend)
    messages = torch.rand(len(STEPS), engine.num_slots, dtype=torch.float64)
    inputs = [engine.encrypt_message(message) for message in messages]

    # Budgets can be set at any time. From here on, the keys are made within theirs.
    residency.keys.budget = args.keys * engine.rotation_key(STEPS[0]).nbytes
    residency.ciphertexts.budget = args.ciphertexts * inputs[0].nbytes
    keys = [engine.rotation_key(step) for step in STEPS]

    def calculation(inputs: list[fh.Ciphertext]) -> fh.Ciphertext:
        total = inputs[0]
        for x, key in list(zip(inputs, keys, strict=True)) * ROUNDS:
            total = engine.rotate_with_key(engine.add(total, x), key)
        return total

    expected = messages[0]
    for message, step in list(zip(messages, STEPS, strict=True)) * ROUNDS:
        expected = (expected + message).roll(step)

    executable = backend.link(fc.capture_eager(calculation, arguments={"inputs": inputs}))
    rows, results = [], []
    for name, run in (("eager", calculation), ("executable", executable.run)):
        for account in (residency.keys, residency.ciphertexts):
            account.offload()
            account.reset()
        results.append(run(inputs))
        for account in (residency.keys, residency.ciphertexts):
            sizes = (f"{(n or 0) / 2**20:.1f}" for n in (account.budget, account.peak_bytes))
            rows.append((name, account.name, *sizes, account.hits, account.misses))
    print_table(("run", "kind", "budget, MiB", "peak, MiB", "hits", "misses"), rows)
    print(f"same bits: {torch.equal(results[0].data, results[1].data)}")
    print(f"largest error: {(engine.decrypt_message(results[1]) - expected).abs().max():.1e}")


if __name__ == "__main__":
    try:
        main()
    except RingloomError as error:
        raise SystemExit(f"error: {error}") from None
