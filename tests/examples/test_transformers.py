"""The examples that use Hugging Face models, with a tiny random BERT from a folder."""

import importlib
import re
from pathlib import Path

import pytest
import torch

from ringloom import compile as fc
from support.compiling import deployed, distance, toy
from support.needs import need_package
from support.processes import python

EXAMPLES = Path(__file__).parents[2] / "examples"
OFFLINE = {"HF_HUB_OFFLINE": "1"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    transformers = need_package("transformers")
    words = re.findall(r"\w+", (EXAMPLES / "passages.py").read_text().lower())
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(words))]
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        num_labels=1,
        initializer_range=0.3,
    )
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("bert")
    transformers.BertForSequenceClassification(config).save_pretrained(path)
    vocabulary = {token: number for number, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(path)
    return path


def test_a_stock_bert_scores_encrypted_pairs_of_any_length(folder, monkeypatch, backend):
    monkeypatch.syspath_prepend(EXAMPLES)
    example = importlib.import_module("encrypted_bert")
    monkeypatch.setattr(example, "TOKENS", 16)
    ranker = example.Ranker.load(str(folder))
    captured = ranker.capture(example.SAMPLE_SENTENCES)
    compilation = fc.lower(captured, config=toy(80, 256), precision_bits=6)
    run, scores = deployed(compilation, backend), []
    for pair in [("bees", "honey keeps"), (example.QUERY, example.PASSAGES[1])]:
        inputs = ranker.inputs([pair])
        scores.append(ranker.score(*inputs))
        assert distance(fc.evaluate(captured, *inputs), scores[-1]) < 1e-5
        assert distance(run(*inputs), scores[-1]) <= compilation.interface.error_bound <= 2**-6
    assert abs(scores[0] - scores[1]) > 2**-4


@pytest.mark.parametrize("options", [[], ["--encrypt-passages"]])
def test_a_private_search_gives_the_clear_ranking(folder, tmp_path, options):
    lines = ["honey keeps", "", " a violin has four strings ", "bees make honey", "honey keeps"]
    passages = tmp_path / "passages.txt"
    passages.write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n")
    arguments = "--model", folder, "--passages", passages, "--query", "bees make honey"
    done = python(EXAMPLES / "private_search.py", *arguments, *options, env=OFFLINE)
    _, best, *others = done.stdout.splitlines()
    assert best.split(maxsplit=2)[1:] == ["1.0000", "bees make honey"]
    assert others[3] == "same ranking as in the clear: yes"


@pytest.mark.parametrize("script", ["encrypted_bert.py", "private_search.py"])
def test_a_file_with_no_text_is_named(script, tmp_path):
    (path := tmp_path / "empty.txt").write_text("\n \n")
    done = python(EXAMPLES / script, "--passages", path, env=OFFLINE, check=False)
    assert done.stderr == f"error: {path} has no text\n"
