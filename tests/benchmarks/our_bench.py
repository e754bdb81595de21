"""Time Ringloom with the workloads and the method of peer_bench.py, and print one JSON object."""

import argparse
import functools
import json

import peer_bench
import torch

import ringloom as fh
from ringloom.backend import OperationBackend
from ringloom.circuits import LinearTransform
from ringloom.eager import Engine


class Ringloom(peer_bench.Peer):
    """The peers rotate left, so each step changes its sign."""

    hoists = has_chebyshev = True

    def __init__(self, preset):
        self.engine = Engine(preset, backend=OperationBackend(["cpu"]))
        self.secret = self.engine.create_secret_key()
        self.public = self.engine.create_public_key(self.secret)
        self.relinearization = self.engine.create_relinearization_key(self.secret)
        self.keys = {}

    def describe(self):
        config = self.engine.config
        return {
            "ring_degree": config.N,
            "q_bits": [prime.bit_length() for prime in config.q_moduli],
            "p_bits": [prime.bit_length() for prime in config.p_moduli],
            "digits": len(config.digits),
            **self.engine.backend.registry.backends[0].details,
        }

    def encode(self, values):
        return self.engine.encode(values)

    def encrypt(self, values):
        return self.engine.encrypt_message(values, self.public)

    def decrypt(self, ct):
        return self.engine.decrypt_message(ct, self.secret, is_real=True).numpy()

    def drop_to_last(self, ct):
        return self.engine.drop_to_depth(ct, self.engine.config.max_depth)

    def add(self, a, b):
        return self.engine.add(a, b)

    def add_inplace(self, a, b):
        self.engine.add_(a, b)

    def mul_plain(self, a, b):
        return self.engine.multiply_plaintext(a, b)

    def mul_relin(self, a, b):
        return self.engine.relinearize(self.engine.multiply(a, b), self.relinearization)

    def mul_relin_rescale(self, a, b):
        return self.engine.multiply_relinearize_rescale(a, b, self.relinearization)

    def rescale_inplace(self, ct):
        return self.engine.rescale_to_next_depth(ct)

    def rotate(self, ct, step):
        return self.engine.rotate_with_key(ct, self.keys[step])

    def rotate_many(self, ct, steps):
        return self.engine.rotate_many_with_keys(ct, [self.keys[step] for step in steps])

    def chebyshev(self, ct, coefficients):
        evaluator = fh.Evaluator(self.engine, fh.EvaluationKeys([self.relinearization]))
        return evaluator.chebyshev(ct, coefficients)

    def matvec(self, matrix, slots):
        transform = LinearTransform.from_matrix(matrix, self.engine.config, periodic=True)
        keys = self.engine.create_evaluation_keys(self.secret, circuits=[transform], progress=False)
        return functools.partial(transform, fh.Evaluator(self.engine, keys))

    def set_rotation_keys(self, steps):
        self.keys.clear()
        self.keys = {step: self.engine.create_rotation_key(-step, self.secret) for step in steps}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", type=fh.CkksConfig.parse)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--ops", default=",".join(peer_bench.OPS))
    parser.add_argument("--seconds", type=float, default=1.0, help="time to spend on each op")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    ours, slots = Ringloom(args.preset), args.preset.num_slots
    ops = {op: peer_bench.bench_op(ours, op, slots, args.seconds) for op in args.ops.split(",")}
    print(json.dumps({**ours.describe(), "ops": ops}))


if __name__ == "__main__":
    main()
