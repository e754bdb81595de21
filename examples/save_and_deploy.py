"""Ship one Program three ways: with none, some or all of its materials.

The evaluator is a second process. It gets a folder of files, and the secret key is not among them.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from common import add_engine_args, error_stats, make_engine, print_table

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend
from ringloom.serialization import load_compilation, load_value, save_compilation, save_value

BUNDLES: dict[str, bool | set[str]] = {"omitted": False, "partial": {"weights"}, "complete": True}


def evaluate(folder: Path, device: str) -> None:
    """The server: bind whatever the Program came without, link it, and answer the request."""
    compilation = load_compilation(folder / "program.safetensors", device=device)
    missing = fc.prepare_material_bindings(compilation)
    extras = {name: load_value(folder / f"{name}.safetensors", device=device) for name in missing}
    fc.prepare_material_bindings(compilation, keys=extras)
    request = load_value(folder / "request.safetensors", device=device)
    save_value(OperationBackend().link(compilation).run(request), folder / "reply.safetensors")
    print(", ".join(missing) or "nothing")


def deploy(engine: fh.CkksEngine) -> None:
    """The client: capture weights * (x - roll(x, 1)), ship it, and check each reply."""
    x, weights = 2 * torch.rand(2, engine.num_slots, dtype=torch.float64) - 1
    plaintext, key = engine.encode(weights), engine.rotation_key(1)
    materials: dict[str, fh.Plaintext | fh.RotationKey] = {"weights": plaintext, "rotation": key}

    def weighted_difference(x: fh.Ciphertext) -> fh.Ciphertext:
        difference = engine.subtract(x, engine.rotate_with_key(x, key))
        return engine.rescale_to_next_depth(engine.multiply_plaintext(difference, plaintext))

    # Encrypted under the secret key, half of a ciphertext is saved as a seed.
    request = engine.encrypt_message(x, engine.secret_key)
    captured = fc.capture_eager(
        weighted_difference, arguments={"x": request}, material_names=materials
    )
    rows = []
    for bundle, included in BUNDLES.items():
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            save_compilation(captured, folder / "program.safetensors", include_materials=included)
            for symbol, value in {**materials, "request": request}.items():
                save_value(value, folder / f"{symbol}.safetensors")
            command = [sys.executable, __file__, "--evaluate", name, "--device", str(engine.device)]
            supplied = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
            reply = load_value(folder / "reply.safetensors", device=engine.device)
            error = error_stats(engine.decrypt_message(reply), weights * (x - x.roll(1)))["max_abs"]
            size = (folder / "program.safetensors").stat().st_size
            rows.append([bundle, f"{size:,}", supplied.strip(), f"{error:.1e}"])
    print_table(["materials", "program bytes", "bound by the server", "largest error"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_engine_args(parser)
    parser.add_argument("--evaluate", type=Path, metavar="FOLDER", help="be the server")
    args = parser.parse_args()
    if args.evaluate:
        evaluate(args.evaluate, args.device)
    else:
        deploy(make_engine(args))


if __name__ == "__main__":
    main()
