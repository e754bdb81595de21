import re
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
BLOCKS = {
    f"{page.name}-{number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
}


@pytest.mark.parametrize("name", BLOCKS)
def test_a_code_block_runs_and_prints_what_its_comments_say(name):
    if BLOCKS[name].startswith("# Needs a GPU") and not torch.cuda.is_available():
        pytest.skip("needs a GPU, and torch sees none")
    printed = []
    exec(BLOCKS[name], {"print": printed.append})
    comments = re.findall(r"^print\(.*?(?:  # (.*))?$", BLOCKS[name], re.M)
    for value, comment in zip(printed, comments, strict=True):
        if comment:
            assert value.tolist() == pytest.approx(list(map(float, comment.split(","))), abs=1e-6)
