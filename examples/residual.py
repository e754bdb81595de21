"""The residual network that He, Zhang, Ren and Sun designed for CIFAR-10, in plain PyTorch."""

from collections.abc import Callable

import torch
from torch import nn

Activation = Callable[[], nn.Module]
ACTIVATIONS: dict[str, Activation] = {"silu": nn.SiLU, "relu": nn.ReLU}


class PaddedShortcut(nn.Module):
    """Keeps every second row and column, and adds channels of zeros on both sides."""

    def __init__(self, added_channels: int) -> None:
        super().__init__()
        self.before = added_channels // 2
        self.after = added_channels - self.before

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.before, self.after))


class Block(nn.Module):
    """Two convolutions and a shortcut. A block that adds channels halves the image's sides."""

    def __init__(self, inputs: int, outputs: int, activation: Activation) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.shortcut = nn.Identity() if stride == 1 else PaddedShortcut(outputs - inputs)
        self.activation = activation()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.activation(self.bn1(self.conv1(x)))
        result: torch.Tensor = self.activation(self.bn2(self.conv2(y)) + self.shortcut(x))
        return result


class ResNet(nn.Module):
    """Stages of `blocks` blocks, each twice as wide as the last. The defaults give ResNet-20."""

    def __init__(
        self,
        activation: Activation,
        *,
        colours: int = 3,
        width: int = 16,
        stages: int = 3,
        blocks: int = 3,
    ) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(colours, width, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.activation = activation()
        self.stage_names = [f"layer{stage + 1}" for stage in range(stages)]
        inputs = width
        for stage, name in enumerate(self.stage_names):
            outputs = width * 2**stage
            others = [Block(outputs, outputs, activation) for _ in range(blocks - 1)]
            self.add_module(name, nn.Sequential(Block(inputs, outputs, activation), *others))
            inputs = outputs
        self.linear = nn.Linear(inputs, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        x = self.activation(self.bn1(self.conv1(images)))
        for name in self.stage_names:
            x = self.get_submodule(name)(x)
        scores: torch.Tensor = self.linear(x.mean((2, 3)))
        return scores
