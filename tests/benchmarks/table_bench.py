"""Measure a scaler and a logistic regression on the breast-cancer frame, with one set of keys."""

import argparse
import statistics
import time

import numpy as np
import torch
from running import Yardstick
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ringloom as fh
from ringloom import compile as fc
from ringloom.serialization import to_bytes

ROWS = (1, 100, 100_000)


def one_round(client, executable, rows):
    """Return the seconds to encrypt, to run and to decrypt, with the result."""
    value, seconds = rows, []
    for step in (client.encrypt, executable.run, client.decrypt):
        start = time.perf_counter()
        value = step(value)
        seconds.append(time.perf_counter() - start)
    return seconds, value.numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    frame, labels = load_breast_cancer(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(frame, labels)
    described = fc.encrypted((None, 30), samples=frame)
    compilation = fc.lower(fc.capture(fc.from_sklearn(pipeline), inputs=[described]))
    client, interface = fh.Client(compilation.interface), compilation.interface
    keys = client.evaluation_keys()
    executable = fh.Server(compilation).with_keys(keys)
    with Yardstick.of_first_release() as yardstick:
        unit = statistics.median(yardstick.ask() for _ in range(3))
    print(f"{interface.config}, blocks of {interface.block_rows} rows, B = {unit:.2f} s")
    print(f"saved keys: {len(to_bytes(keys)) / 1e6:.1f} MB, forecast: {interface.error_bound:.1e}")
    print("| Rows | Request, MB | Encrypt, s | Run, s | Decrypt, s | In all, B (range) | Error |")
    for count in ROWS:
        rows = frame.sample(count, replace=True, random_state=0)
        size = len(to_bytes(client.encrypt(rows)))
        times, results = zip(
            *(one_round(client, executable, rows) for _ in range(rounds)), strict=True
        )
        error = np.abs(np.array(results) - pipeline.predict_proba(rows)).max()
        steps = " | ".join(f"{seconds:.3f}" for seconds in np.median(times, axis=0))
        totals = [sum(seconds) / unit for seconds in times]
        total = f"{statistics.median(totals):.3f} ({min(totals):.3f}-{max(totals):.3f})"
        print(f"| {count:,} | {size / 1e6:.2f} | {steps} | {total} | {error:.1e} |")


if __name__ == "__main__":
    main()
