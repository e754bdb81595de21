"""Search passages by meaning, with a query that the server never sees.

The client turns its query into a unit vector with a sentence encoder from Hugging Face, and
encrypts it. The server multiplies it by the vectors of all passages, and the client decrypts the
similarities and sorts them. With --encrypt-passages the server cannot read those vectors either.
It needs `pip install transformers`.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from common import print_table
from passages import PASSAGES, QUERY, read_lines

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend
from ringloom.errors import RingloomError

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BATCH = 64
SHOWN = 10


@torch.no_grad()
def embed(texts: Sequence[str], name_or_folder: str) -> torch.Tensor:
    """Return for each text the mean of its tokens' vectors, scaled to length 1."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name_or_folder)
    model, sums = AutoModel.from_pretrained(name_or_folder), []
    for start in range(0, len(texts), BATCH):
        batch = list(texts[start : start + BATCH])
        tokens = tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
        vectors = model(**tokens).last_hidden_state
        sums.append((vectors * tokens["attention_mask"][..., None]).sum(1))
    return torch.nn.functional.normalize(torch.cat(sums).double())


def lower_search(vectors: torch.Tensor, encrypt_passages: bool) -> fc.Compilation:
    """The inputs are the passages' vectors, if they are encrypted, and then the query's."""
    query = fc.encrypted(vectors.shape[1], bound=1.0)
    if encrypt_passages:
        passages = fc.encrypted(tuple(vectors.shape), bound=1.0)
        return fc.lower(fc.capture(torch.mv, inputs=[passages, query]))
    return fc.lower(fc.capture(lambda query: vectors @ query, inputs=[query]))


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="a name or a folder; default: %(default)s")
    parser.add_argument("--query", default=QUERY, help="default: %(default)s")
    parser.add_argument("--passages", type=Path, help="a text file with one on each line")
    parser.add_argument("--encrypt-passages", action="store_true", help="hide them from the server")
    return parser.parse_args()


def main() -> None:
    args = parse_args()
    passages = read_lines(args.passages) if args.passages else PASSAGES
    embeddings = embed([args.query, *passages], args.model)
    query, vectors = embeddings[0], embeddings[1:]
    compilation = lower_search(vectors, args.encrypt_passages)
    client = fh.Client(compilation.interface)
    fc.prepare_material_bindings(compilation, keys=client.evaluation_keys())
    executable = OperationBackend().link(compilation)

    request = client.encrypt(vectors, query) if args.encrypt_passages else client.encrypt(query)
    start = time.perf_counter()
    reply = executable.run(request)
    seconds = time.perf_counter() - start
    scores, clear = client.decrypt(reply), vectors @ query

    best = scores.argsort(descending=True)[:SHOWN]
    rows = [(f"{scores[at]:.4f}", f"{clear[at]:.4f}", passages[at]) for at in best]
    print_table(["encrypted", "clear", "passage"], rows)
    # Comparing scores rather than positions lets equal passages come in either order.
    is_same = torch.allclose(clear[best], clear.topk(len(best)).values, rtol=0, atol=1e-6)
    print(f"same ranking as in the clear: {'yes' if is_same else 'no'}")
    print(f"largest error: {(scores - clear).abs().max():.1e}")
    print(f"forecast error: {client.interface.error_bound:.1e}")
    print(f"time of the search: {1000 * seconds:.0f} ms")


if __name__ == "__main__":
    try:
        main()
    except (RingloomError, OSError, UnicodeError, ModuleNotFoundError) as error:
        raise SystemExit(f"error: {error}") from None
