"""Links one calculation to the CPU engine and the acme plugin, and times the plugin's composite."""

import functools
import timeit

import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend

engine = fh.CkksEngine("slots2048_scale40_depth0_int64")
messages = torch.rand(256, engine.num_slots, dtype=torch.float64) / 256
batch = engine.encrypt_message(messages)


def doubled_total(batch: fh.Ciphertext) -> fh.Ciphertext:
    total = engine.sum_ciphertext_batch(batch)
    return engine.rotate_with_key(engine.add(total, total), engine.rotation_key(1))


engine.rotation_key(1)
captured = fc.capture_eager(doubled_total, arguments={"batch": batch})
compilation = fc.Pipeline(["find_doubles"]).run(captured)
both = OperationBackend(["cpu", "acme"]).link(compilation)
print(both.manifest)

result = engine.decrypt_message(both.run(batch), is_real=True)
print(f"largest error {(result - 2 * messages.sum(0).roll(1)).abs().max():.1e}")

alone = OperationBackend(["cpu"]).link(compilation)
before, after = (
    min(timeit.repeat(functools.partial(e.run, batch), number=1, repeat=20)) for e in (alone, both)
)
print(f"{before / after:.1f} times as fast as the CPU engine alone")
