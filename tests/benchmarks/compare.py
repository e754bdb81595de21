"""Run Ringloom, SEAL and OpenFHE in turn, one process each, and print a table of ratios.

A time is the median over the rounds of each process's median, on one thread. A ratio is the faster
peer's time over ours; its range is that of the rounds' own ratios.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PEERS = ("seal", "openfhe")
# Each set's own preset, then an int32 one on the same ring. Scale 40 has no int32 form, so those
# have another depth and scale than the peers, and get no ratio.
PRESETS = {
    "S14": ("slots8192_scale40_depth7_int64", "slots8192_scale50_depth5_int32"),
    "S15": ("slots16384_scale40_depth14_int64", "slots16384_scale30_depth19_int32"),
    "S16": ("slots32768_scale50_depth24_int64", "slots32768_scale50_depth24_int32"),
}


def run(python, script, *arguments):
    command = [python, str(HERE / script), *arguments]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def measure(name, args):
    options = ["--threads", "1", "--ops", args.ops, "--seconds", str(args.seconds)]
    rounds = {side: [] for side in (*PRESETS[name], *PEERS)}
    for number in range(args.rounds):
        print(f"{name}, round {number + 1} of {args.rounds}", file=sys.stderr)
        for preset in PRESETS[name]:
            rounds[preset].append(run(sys.executable, "our_bench.py", preset, *options))
        for peer in PEERS:
            rounds[peer].append(run(args.peer_python, "peer_bench.py", peer, name, *options))
    return rounds


def figures(reports, op, field="median_ms"):
    return [report["ops"][op][field] for report in reports if report["ops"][op]]


def row(name, preset, op, rounds):
    if not (ours := figures(rounds[preset], op)):
        return None
    error = max(figures(rounds[preset], op, "max_abs_error"))
    cells = [preset, op, f"{statistics.median(ours):.2f}", f"{error:.0e}"]
    peers = {peer: times for peer in PEERS if (times := figures(rounds[peer], op))}
    if preset.rpartition("_")[0] != PRESETS[name][0].rpartition("_")[0]:
        return [*cells, "", "", ""]
    for peer in PEERS:
        errors = figures(rounds[peer], op, "max_abs_error")
        cells.append(f"{statistics.median(peers[peer]):.1f} ({max(errors):.0e})" if errors else "")
    fastest = min(peers.values(), key=statistics.median)
    ratios = [theirs / mine for theirs, mine in zip(fastest, ours, strict=True)]
    ratio = statistics.median(fastest) / statistics.median(ours)
    return [*cells, f"{ratio:.1f} ({min(ratios):.1f}-{max(ratios):.1f})"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="a Python with both peers installed")
    parser.add_argument("--sets", nargs="+", choices=PRESETS, default=list(PRESETS))
    parser.add_argument("--ops", default="mul,rotate,encrypt,rotation_keygen,matvec64,chebyshev31")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each op in each round")
    args = parser.parse_args()
    print("| Preset | Work | Ours, ms | Error | SEAL, ms (error) | OpenFHE, ms (error) | Ratio |")
    print("|---" * 7 + "|")
    for name in args.sets:
        rounds = measure(name, args)
        for preset in PRESETS[name]:
            for cells in filter(
                None, (row(name, preset, op, rounds) for op in args.ops.split(","))
            ):
                print(f"| {' | '.join(cells)} |", flush=True)
    versions = ", ".join(f"{peer} {rounds[peer][0]['version']}" for peer in PEERS)
    print(f"\nOur instruction set: {rounds[PRESETS[name][0]][0]['instruction set']}.")
    print(f"Peers: {versions}; generic x86-64 wheels, without Intel HEXL.")


if __name__ == "__main__":
    main()
