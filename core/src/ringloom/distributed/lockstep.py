"""The loop that drives the shards of one process, and carries out the exchanges between them."""

from collections.abc import Mapping
from typing import Any

import torch

from ringloom.backend.schedule import PausingRun
from ringloom.distributed.parts import Placement, gather_parts
from ringloom.distributed.transport import Transport
from ringloom.ir import Node
from ringloom.values.storage import Storage


def run_in_lockstep(
    transport: Transport, runs: Mapping[int, PausingRun]
) -> dict[int, list[Storage]]:
    """Drive each shard's run to its end, and return the outputs by shard.

    A run is a generator that executes one shard's Program, and pauses at each exchange of data.
    All shards have the same sequence of exchanges. Each run in turn advances to its next exchange,
    the exchange is carried out, and the runs resume with its result. No threads are needed.
    """
    gathered: dict[int, Any] = dict.fromkeys(runs)  # Sending None starts a generator.
    outputs: dict[int, list[Storage]] = {}
    try:
        while True:
            parts: dict[int, torch.Tensor] = {}
            for shard, run in runs.items():
                try:
                    node, operands = run.send(gathered.pop(shard))
                except StopIteration as end:
                    outputs[shard] = end.value
                else:
                    if operands:  # A shard that holds no part of the value has no operand.
                        parts[shard] = operands[0]
            if outputs:
                return outputs
            gathered = _all_gather(transport, node, parts)
    finally:
        for run in runs.values():
            run.close()


def _all_gather(
    transport: Transport, node: Node, parts: dict[int, torch.Tensor]
) -> dict[int, torch.Tensor]:
    """Carry out the `exchange.all_gather` in `node`, and return the whole tensor for each shard."""
    placement = Placement(node.attributes["axis"], node.attributes["positions"])
    like = node.results[0].type.blank(node.config)
    return gather_parts(transport, placement, parts, like, range(transport.size))
