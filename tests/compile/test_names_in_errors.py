"""A name may come from a stranger's file, so no message passes it to a terminal as it is."""

import json

import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.errors import RingloomError
from ringloom.serialization import load_value, save_model
from ringloom.serialization.inspection import describe_file
from support.compiling import deployed, toy

NAME = "a\x1b[2J\nb\x9b"


def renamed(program):
    text = program.to_text().replace('input "x"', f"input {json.dumps(NAME)}")
    text = text.replace(' at "', f" at {json.dumps(NAME)[:-1]}")
    return fh.ir.Program.parse(text, security_bits=None)


def test_every_message_escapes_the_name(backend, tmp_path):
    captured = fc.capture(lambda x, w: x * w, inputs=[fc.encrypted(2), fc.message(2)])
    captured.program = renamed(captured.program)
    captured.interface = None
    deployment = deployed(fc.lower(captured, config=toy()), backend)
    client, run, w = deployment.client, deployment.executable.run, torch.ones(2)
    engine = fh.eager.Engine(toy(), backend=backend)
    plain = engine.encrypt_message(1, client.secret_key)
    compiled = fc.compile(deployment.compilation, on_miss="error", backend=backend)
    compiled.prepare(client.encrypt(w), w)
    deep = renamed(fc.capture(lambda x: x.exp().exp(), inputs=[fc.encrypted(2, bound=99)]).program)
    (tmp_path / NAME).write_bytes(b"")
    save_model(deployment.compilation, tmp_path / "model")

    texts = [repr(captured), repr(client), *describe_file(tmp_path / "model")]
    for mistake in [
        lambda: run(plain, w),
        lambda: run(),
        lambda: client.encrypt([1, 2, 3]),
        lambda: client.encrypt(),
        lambda: fc.evaluate(captured, [1, 2, 3], w),
        lambda: compiled(plain, w),
        lambda: fc.lower(deep),
        lambda: load_value(tmp_path / NAME),
    ]:
        with pytest.raises(RingloomError, match=r"a\\x1b\[2J\\nb") as caught:
            mistake()
        texts.append(str(caught.value))
    assert all(text.isprintable() for text in texts)
