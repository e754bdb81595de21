"""Print B in seconds: one `for_bootstrap(10)` call of the first release, on one thread.

`running.seconds_of_b` starts this with that release on the path. It is the median of three calls
after a warm-up.
"""

import statistics
import timeit
from importlib import metadata

import torch

import ringloom as fh

assert metadata.version("ringloom") == metadata.version("ringloom-cpu") == "0.1.0"
torch.set_num_threads(1)
config = fh.CkksConfig.for_bootstrap(10)
engine, bootstrap = fh.CkksEngine(config), fh.circuits.Bootstrap(config)
keys = engine.create_evaluation_keys(engine.secret_key, circuits=[bootstrap], progress=False)
evaluator = fh.Evaluator(engine, keys)
x = engine.encrypt_message(2 * torch.rand(config.num_slots) - 1, depth=config.max_depth)
print(statistics.median(timeit.repeat(lambda: bootstrap(evaluator, x), number=1, repeat=4)[1:]))
