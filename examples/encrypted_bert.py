"""Rank passages for an encrypted query with a pretrained BERT from Hugging Face, unchanged.

The client tokenizes each pair of the query and a passage, looks up the tokens' embeddings and
encrypts them. The server runs the encoder and the head. It sees the attention mask and the token
types, and so how many tokens the query and the passage have. It needs `pip install transformers`.
"""

import argparse
import random
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from common import print_table
from passages import PASSAGES, QUERY, SAMPLE_SENTENCES, read_lines
from tqdm import tqdm

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend
from ringloom.errors import RingloomError

MODEL = "cross-encoder/ms-marco-TinyBERT-L2-v2"
TOKENS = 32
SAMPLES = 512

Pair = tuple[str, str]


@dataclass(frozen=True)
class Ranker:
    tokenizer: Any
    model: Any

    @classmethod
    def load(cls, name_or_folder: str) -> "Ranker":
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        model = AutoModelForSequenceClassification.from_pretrained(name_or_folder)
        return cls(AutoTokenizer.from_pretrained(name_or_folder), model.requires_grad_(False))

    def inputs(self, pairs: Sequence[Pair]) -> tuple[torch.Tensor, ...]:
        """The client's part: return the embeddings, the attention masks and the token types."""
        queries, passages = map(list, zip(*pairs, strict=True))
        tokens = self.tokenizer(
            queries,
            passages,
            max_length=TOKENS,
            padding="max_length",
            truncation=True,
            return_token_type_ids=True,
            return_tensors="pt",
        )
        embeddings = self.model.get_input_embeddings()(tokens["input_ids"])
        return embeddings, tokens["attention_mask"], tokens["token_type_ids"]

    def score(self, embeddings: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> Any:
        """The server's part."""
        return self.model(
            inputs_embeds=embeddings, attention_mask=mask, token_type_ids=types
        ).logits

    def capture(self, sentences: Sequence[str]) -> fc.Compilation:
        embeddings, masks, types = self.inputs(sample_pairs(sentences))
        largest = float(self.model.get_input_embeddings().weight.abs().max())
        inputs = [
            fc.encrypted((1, *embeddings.shape[1:]), bound=largest, samples=embeddings),
            fc.message((1, TOKENS), bound=(0, 1), samples=masks),
            fc.message((1, TOKENS), bound=(0, 1), samples=types),
        ]
        return fc.capture(self.score, inputs=inputs)


def sample_pairs(sentences: Sequence[str]) -> list[Pair]:
    """Make short queries. Half come from their own passage, so that high scores occur too."""
    chooser, pairs = random.Random(0), []
    for number in range(SAMPLES):
        passage = chooser.choice(sentences)
        words = (passage if number % 2 else chooser.choice(sentences)).split()
        start = chooser.randrange(max(len(words) // 2, 1))
        opening = chooser.choice(
            ["", "", "what is ", "who ", "how many ", "why does ", "where is "]
        )
        pairs.append((opening + " ".join(words[start : start + chooser.randint(1, 8)]), passage))
    return pairs


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="a name or a folder; default: %(default)s")
    parser.add_argument("--query", default=QUERY, help="default: %(default)s")
    parser.add_argument("--passages", type=Path, help="a text file with one on each line")
    parser.add_argument(
        "--samples",
        type=Path,
        help="a text file with a sentence on each line, from which each activation gets its range",
    )
    parser.add_argument("--precision-bits", type=float, default=3, help="default: %(default)s")
    parser.add_argument("--threads", type=int, help="for the encrypted runs; by default, torch's")
    return parser.parse_args()


def main() -> None:
    args = parse_args()
    passages = read_lines(args.passages) if args.passages else PASSAGES[:5]
    sentences = read_lines(args.samples) if args.samples else SAMPLE_SENTENCES
    ranker = Ranker.load(args.model)
    compilation = fc.lower(ranker.capture(sentences), precision_bits=args.precision_bits)
    print(f"bootstraps: {compilation.reports[-1].stats['bootstraps']}")
    client = fh.Client(compilation.interface)
    fc.prepare_material_bindings(compilation, keys=client.evaluation_keys())
    executable = OperationBackend().link(compilation)

    torch.set_num_threads(max(args.threads or torch.get_num_threads(), 1))
    rows, seconds = [], []
    for passage in tqdm(passages, desc="scoring", unit="passage"):
        embeddings, mask, types = ranker.inputs([(args.query, passage)])
        request = client.encrypt(embeddings)
        start = time.perf_counter()
        reply = executable.run(request, mask, types)
        seconds.append(time.perf_counter() - start)
        clear = ranker.score(embeddings, mask, types)
        rows.append((client.decrypt(reply)[0, -1].item(), clear[0, -1].item(), passage))

    ranked = sorted(rows, reverse=True)
    print_table(
        ["encrypted", "clear", "passage"], [(f"{a:.3f}", f"{b:.3f}", text) for a, b, text in ranked]
    )
    print(f"largest error: {max(abs(a - b) for a, b, _ in rows):.1e}")
    print(f"forecast error: {client.interface.error_bound:.1e}")
    print(f"time per passage: {statistics.median(seconds):.1f} s")


if __name__ == "__main__":
    try:
        main()
    except (RingloomError, OSError, UnicodeError, ModuleNotFoundError) as error:
        raise SystemExit(f"error: {error}") from None
