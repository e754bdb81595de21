import functools
import re

import pytest
import torch
from torch import nn

from ringloom import compile as fc
from ringloom.errors import CaptureError, RingloomError

X = fc.encrypted((1, 4))


class Block(nn.Module):
    def __init__(self, act):
        super().__init__()
        self.act = act

    def forward(self, x):
        return self.act(x) + x


class Net(nn.Module):
    def __init__(self, act):
        super().__init__()
        self.layer1 = nn.Sequential(Block(act))

    def forward(self, x):
        return self.layer1(x) * x


def layers(function):
    nodes = fc.capture(function, inputs=[X]).program.operations
    sources = [node.source for node in nodes if node.name != "tensor.within"]
    assert all(re.match(r"test_sources\.py:\d+", source) for source in sources)
    return list(dict.fromkeys(source.partition(", in ")[2] for source in sources))


@pytest.mark.parametrize(
    "reach",
    [
        lambda net: net,
        lambda net: net.forward,
        lambda net: lambda x: net(x),
        lambda net: lambda x, hidden=(net,): hidden[0](x),
        functools.partial,
    ],
)
def test_a_source_has_the_path_and_class_of_the_running_module(reach):
    assert layers(reach(Net(nn.SiLU()))) == ["layer1.0.act (SiLU)", "layer1.0 (Block)", "Net"]


def test_a_part_of_a_model_keeps_its_whole_path():
    net = Net(nn.SiLU())
    assert layers(lambda x: net.layer1[0].act(x) * x) == ["layer1.0.act (SiLU)", ""]


def test_several_models_are_told_apart_by_their_variables():
    first, second = nn.Sequential(nn.Tanh()), nn.Sequential(nn.Tanh())
    assert layers(lambda x: second(first(x))) == ["first.0 (Tanh)", "second.0 (Tanh)"]


def test_an_unregistered_module_is_named_by_its_class():
    assert layers(Block(lambda x: nn.Tanh()(x))) == ["Tanh", "Block"]


def test_a_module_that_calls_capture_is_no_layer():
    assert Block(lambda _: layers(lambda x: x * x))([]) == [""]


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.Linear(3, 2)])
def test_a_capture_error_names_the_layer_once(layer):
    with pytest.raises(CaptureError) as raised:
        fc.capture(Net(layer), inputs=[X])
    message = str(raised.value)
    assert message.endswith(f", in layer1.0.act ({type(layer).__name__}))")
    assert message.count("test_sources.py") == message.count("layer1") == 1


def test_an_error_of_lowering_names_the_layer():
    captured = fc.capture(nn.Sequential(nn.Linear(4, 4), nn.Sigmoid()), inputs=[X])
    with pytest.raises(RingloomError, match=r"in 1 \(Sigmoid\)"):
        fc.lower(captured, pipeline=fc.default_pipeline().without("infer_ranges"))


def test_a_module_that_fails_while_it_is_made_gives_a_capture_error():
    class Unfinished(nn.Module):
        def __init__(self):
            self.weight = nn.Parameter(torch.ones(1))

    with pytest.raises(CaptureError, match="AttributeError: cannot assign"):
        fc.capture(lambda x: Unfinished()(x), inputs=[X])
