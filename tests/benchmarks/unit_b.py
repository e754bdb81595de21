"""Measures B in seconds: one `for_bootstrap(10)` call of the first release, on one thread.

`running.Yardstick` starts this with that release on the path. It warms up with one call, and then
times one more for each request.
"""

import timeit
from importlib import metadata

import torch
from running import answer_requests

import ringloom as fh

assert metadata.version("ringloom") == metadata.version("ringloom-cpu") == "0.1.0"
torch.set_num_threads(1)
config = fh.CkksConfig.for_bootstrap(10)
engine, bootstrap = fh.CkksEngine(config), fh.circuits.Bootstrap(config)
keys = engine.create_evaluation_keys(engine.secret_key, circuits=[bootstrap], progress=False)
evaluator = fh.Evaluator(engine, keys)
x = engine.encrypt_message(2 * torch.rand(config.num_slots) - 1, depth=config.max_depth)
bootstrap(evaluator, x)
answer_requests(lambda: timeit.timeit(lambda: bootstrap(evaluator, x), number=1))
