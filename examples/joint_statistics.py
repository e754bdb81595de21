"""Three hospitals get statistics of their pooled patients, and none can decrypt alone.

Each hospital is a process with a third of scikit-learn's diabetes data, and with a secret that
never leaves it. The main process is the server. It passes the messages on, and runs the model on
ciphertexts. A real deployment needs authenticated channels in place of that relay.
"""

import multiprocessing
import tempfile
import time
from multiprocessing.connection import Connection
from typing import Any

import torch
from common import error_stats, print_table, show_ring
from sklearn.datasets import load_diabetes

import ringloom as fh
from ringloom import compile as fc
from ringloom import multiparty
from ringloom.serialization import from_bytes, to_bytes

PATIENTS = {"north": slice(0, 148), "east": slice(148, 295), "south": slice(295, 442)}
# The hospitals agree on these ranges in public, without looking at each other's data.
RANGES = {
    "age": (0, 100),
    "sex": (1, 2),
    "body mass index": (10, 50),
    "blood pressure": (50, 150),
    "cholesterol": (50, 350),
    "LDL": (0, 300),
    "HDL": (0, 120),
    "cholesterol over HDL": (0, 10),
    "log of triglycerides": (3, 7),
    "glucose": (50, 150),
    "progression after a year": (0, 400),
}
WEIGHTS = torch.full((len(RANGES) - 1,), 0.1, dtype=torch.float64)  # before the gradient step
LEARNING_RATE = 0.5


def patients_of(name: str) -> torch.Tensor:
    """Return one hospital's table, with each column's range mapped to [-1, 1]."""
    features, target = map(torch.from_numpy, load_diabetes(return_X_y=True, scaled=False))
    low, high = torch.tensor(list(RANGES.values())).T
    table = torch.column_stack([features, target])[PATIENTS[name]]
    return table.sub(low).div(high - low) * 2 - 1


def statistics(
    north: torch.Tensor, east: torch.Tensor, south: torch.Tensor
) -> dict[str, torch.Tensor]:
    """Return the pooled means and covariance, and a gradient step of a linear regression."""
    count = len(north) + len(east) + len(south)
    means = (north.sum(0) + east.sum(0) + south.sum(0)) / count
    products = north.T @ north + east.T @ east + south.T @ south
    covariance = (products - count * torch.outer(means, means)) / (count - 1)
    gradient = covariance[:-1, :-1] @ WEIGHTS - covariance[:-1, -1]
    return {"means": means, "covariance": covariance, "weights": WEIGHTS - LEARNING_RATE * gradient}


def hospital(name: str, server: Connection) -> None:
    """Make the joint key with the others, send encrypted data, and decrypt the result with them."""

    def exchange(message: bytes) -> Any:
        server.send(message)
        return server.recv()

    torch.set_num_threads(1)
    session = multiparty.Session(server.recv())
    with tempfile.TemporaryDirectory() as folder:
        party = multiparty.Party.join(session, name, folder)
        commitments = exchange(party.commit())
        key_shares = exchange(party.reveal(commitments))
        exchange(party.relinearize(key_shares))
        encryptor = fh.Encryptor(session.interface, party.public_key())
        request = encryptor.encrypt(**{name: patients_of(name)})
        result = from_bytes(exchange(to_bytes(request)))
        shares = exchange(party.decryption_share(result))
    pooled = multiparty.decrypt(session, result, shares)
    server.send({statistic: value.tolist() for statistic, value in pooled.items()})


def serve(compilation: fc.Compilation, hospitals: list[Connection]) -> None:
    def broadcast(message: Any) -> None:
        for connection in hospitals:
            connection.send(message)

    def relay_round() -> list[bytes]:
        messages = [connection.recv() for connection in hospitals]
        broadcast(messages)
        return messages

    session = multiparty.Session.start(compilation.interface, PATIENTS.keys())
    broadcast(session.to_bytes())
    _, keys = multiparty.joint_keys(session, relay_round() + relay_round() + relay_round())
    executable = fh.Server(compilation).with_keys(keys)
    inputs: dict[str, fh.Ciphertext] = {}
    for connection in hospitals:
        inputs |= from_bytes(connection.recv())
    broadcast(to_bytes(executable.run(**inputs)))
    relay_round()


def main() -> None:
    start, context, hospitals = time.perf_counter(), multiprocessing.get_context("spawn"), []
    for name in PATIENTS:
        here, there = context.Pipe()
        context.Process(target=hospital, args=(name, there), daemon=True).start()
        there.close()
        hospitals.append(here)

    tables = [fc.encrypted((rows.stop - rows.start, len(RANGES))) for rows in PATIENTS.values()]
    captured = fc.capture(statistics, inputs=tables)
    compilation = fc.lower(
        captured, parties=len(PATIENTS), releases=1, precision_bits=10, keys="small"
    )
    assert compilation.interface is not None
    show_ring(compilation.interface.config)
    serve(compilation, hospitals)
    answers = [connection.recv() for connection in hospitals]

    # Only this check reads all the data in the clear.
    rows = []
    for name, exact in statistics(*map(patients_of, PATIENTS)).items():
        found = torch.tensor([answer[name] for answer in answers], dtype=torch.float64)
        rows.append([name, list(exact.shape), f"{error_stats(found, exact)['max_abs']:.1e}"])
    print_table(["statistic", "shape", "largest error"], rows)
    print(f"forecast error, with flooding: {compilation.interface.error_bound:.1e}")
    print(f"{time.perf_counter() - start:.0f} s in all")


if __name__ == "__main__":
    main()
