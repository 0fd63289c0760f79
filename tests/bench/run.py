"""Runs the benchmarks; docs/benchmarks.md has the method."""

import argparse
import json

import overlap
import profile_cost
from frame import Bench, Result, Workload, as_json

WORKLOADS: dict[str, Workload] = {
    "overlap": overlap.on_a_slow_link,
    "profiling-on": profile_cost.when_on,
    "profiling-off": profile_cost.when_off,
}
FEWEST_RUNS = 2


def show(result: Result) -> None:
    print(result.workload)
    for name, figure in result.figures.items():
        print(f"  {name:<16}{figure.median:12.1f} {figure.unit}, spread {figure.spread:.1%}")
    if result.ratio is None:
        print(f"  a contender is missing; target {result.target}", flush=True)
    else:
        verdict = "met" if result.met else "NOT met"
        print(f"  ratio {result.ratio:.3f}; target {result.target}: {verdict}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(WORKLOADS))
    parser.add_argument("--json", action="store_true", help="print a list, one object a target")
    parser.add_argument("--runs", type=int, default=21, help="of each contender (default 21)")
    parser.add_argument(
        "--processor-time", action="store_true", help="not wall time: for a busy machine"
    )
    options = parser.parse_args()
    for name in options.names:
        if name not in WORKLOADS:
            parser.error(f"unknown workload '{name}'; there are {', '.join(WORKLOADS)}")
    if options.runs < FEWEST_RUNS:
        parser.error(f"--runs must be at least {FEWEST_RUNS}")

    bench = Bench(options.runs, options.processor_time)
    results = []
    for name in options.names or WORKLOADS:
        for result in WORKLOADS[name](bench):
            results.append(as_json(result))
            if not options.json:
                show(result)
    if options.json:
        print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
