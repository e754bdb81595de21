"""Run Ringloom, SEAL and OpenFHE in turn, one process each, and print a table of ratios.

A time is the median over the rounds of each process's median, on one thread. A ratio is the faster
peer's time over ours, and its range is that of the rounds' own ratios.
"""

import argparse
import sys
from dataclasses import dataclass
from statistics import median

import chart
import floors
from running import PRESETS, run

from ringloom import CkksConfig
from ringloom.cli.workloads import NAMES

PEERS = ("seal", "openfhe")
# We decrypt a fresh ciphertext, and the peers may drop theirs to the last level first.
THEIRS = {name: name for name in NAMES if name != "decrypt_dropped"} | {
    "decrypt": "decrypt_dropped"
}
HEAD = (
    "| Set | Work | Ours, ms (range) | Error | SEAL, ms (error) | OpenFHE, ms (error) "
    "| Ratio (range) | Floors, ms | Over floor |"
)


@dataclass(frozen=True)
class Row:
    set: str
    work: str
    ours: list
    peers: dict

    @property
    def fastest(self):
        return min((times(results) for results in self.peers.values() if results), key=median)

    @property
    def ratio(self):
        return median(self.fastest) / median(times(self.ours))

    @property
    def ratios(self):
        return [theirs / mine for theirs, mine in zip(self.fastest, times(self.ours), strict=True)]

    def cells(self, floors_ms):
        ours = times(self.ours)
        yield from (self.set, self.work, f"{ms(median(ours))} ({ms(min(ours))}-{ms(max(ours))})")
        yield error(self.ours)
        for results in self.peers.values():
            yield f"{ms(median(times(results)))} ({error(results)})" if results else ""
        yield f"{self.ratio:.1f} ({min(self.ratios):.1f}-{max(self.ratios):.1f})"
        yield ", ".join(map(ms, floors_ms))
        yield f"{median(ours) / max(floors_ms):.1f}"


def times(results):
    return [result["median_ms"] for result in results]


def error(results):
    return f"{max(result['max_abs_error'] for result in results):.0e}"


def ms(value):
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def measure(name, args):
    """Return each side's report from each round."""
    rounds = {side: [] for side in ("ours", *PEERS)}
    seconds = f"--seconds={args.seconds}"
    ours = ["-m", "ringloom", "bench", PRESETS[name], "--backend=cpu", "--threads=1", "--json"]
    for number in range(args.rounds):
        print(f"{name}, round {number + 1} of {args.rounds}", file=sys.stderr)
        rounds["ours"].append(
            run(sys.executable, *ours, seconds, *(f"--work={w}" for w in args.work))
        )
        for peer in PEERS:
            work = (f"--work={THEIRS[w]}" for w in args.work)
            rounds[peer].append(run(args.peer_python, "peer_bench.py", peer, name, seconds, *work))
    return rounds


def row_of(name, work, rounds):
    def results(side, called):
        return [report["ops"][called] for report in rounds[side] if called in report["ops"]]

    return Row(name, work, results("ours", work), {p: results(p, THEIRS[work]) for p in PEERS})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="a Python with both peers installed")
    parser.add_argument("--sets", nargs="+", choices=PRESETS, default=list(PRESETS))
    parser.add_argument("--work", nargs="+", choices=THEIRS, default=list(THEIRS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each workload in a round")
    parser.add_argument("--chart", help="where to save a chart, such as docs/ratios.svg")
    args = parser.parse_args()
    machine, rows = floors.Machine.measure(), []
    print(f"One core: {machine.fmas / 1e9:.1f} G FMA/s, {machine.bandwidth / 1e9:.1f} GB/s.\n")
    print(f"{HEAD}\n{'|---' * (HEAD.count('|') - 1)}|")
    for name in args.sets:
        rounds, tallies = (
            measure(name, args),
            floors.count(CkksConfig.parse(PRESETS[name]), args.work),
        )
        for work in args.work:
            rows.append(row := row_of(name, work, rounds))
            print(f"| {' | '.join(row.cells(tallies[work].floors_ms(machine)))} |", flush=True)
    versions = ", ".join(f"{peer} {rounds[peer][0]['version']}" for peer in PEERS)
    print(f"\nOur instruction set: {rounds['ours'][0]['instruction set']}.")
    print(f"Peers: {versions}; generic x86-64 wheels, without Intel HEXL.")
    if args.chart:
        chart.draw(rows, args.chart)


if __name__ == "__main__":
    main()
