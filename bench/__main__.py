"""Run benchmarks: python -m bench [NAME ...] [--runs 5] [--plot FILE]

Everything stays on loopback, or in network namespaces made for the run, and stops by itself.
"""

import argparse
import gc
import importlib
import statistics

import uvloop

from tidewire_core.service.process import raise_open_file_limit

NAMES = ("throughput", "fanout", "capacity", "latency", "wide", "interfaces", "volume", "chaos", "cluster")


def plot(charts, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 2.1 * -(-len(charts) // 2)), layout="constrained")
    for number, (title, series) in enumerate(charts.items(), 1):
        axes = figure.add_subplot(-(-len(charts) // 2), 2, number)
        middle = [statistics.median(values) for values in series.values()]
        reach = [
            [abs(end(values) - m) for values, m in zip(series.values(), middle, strict=True)]
            for end in (min, max)
        ]
        colours = ["#0a6c7e" if name == "Tidewire" else "#b4bcc0" for name in series]
        axes.barh(list(series), middle, xerr=reach, color=colours)
        axes.set_title(title, fontsize=10, loc="left")
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default, all of: {', '.join(NAMES)}")
parser.add_argument("--runs", type=int, default=5)
parser.add_argument("--plot")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(NAMES):
    parser.error(f"no such benchmark: {', '.join(unknown)}")

raise_open_file_limit()
gc.set_threshold(1_000_000)  # a pause in the load generator would be counted as delay
charts = {}
for name in arguments.names or NAMES:
    module = importlib.import_module(f"bench.{name}")
    print(f"{name}: {module.__doc__.splitlines()[0]}", flush=True)
    charts |= uvloop.run(module.main(arguments.runs)) or {}
if arguments.plot:
    plot(charts, arguments.plot)
