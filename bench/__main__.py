"""Run benchmarks: python -m bench [NAME ...] [--runs 5] [--plot FILE]

With `--against PYTHON`, compare this checkout with the one that is installed for that interpreter.

Everything stays on loopback, or in network namespaces made for the run, and stops by itself.
"""

import argparse
import gc
import importlib
import statistics
from pathlib import Path

import uvloop

from bench.rig import compare
from tidewire_core.service.process import raise_open_file_limit

# A benchmark is a module with `async def main(runs)`. They aren't imported here, as some need more packages.
NAMES = [
    path.stem
    for path in sorted(Path(__file__).parent.glob("*.py"))
    if "\nasync def main(" in path.read_text()
]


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
parser.add_argument("--runs", type=int, help="by default 5, or 3 with --against")
parser.add_argument("--against", type=Path, metavar="PYTHON")
parser.add_argument("--plot")
arguments = parser.parse_args()
names = compare.NAMES if arguments.against else NAMES
if unknown := set(arguments.names) - set(names):
    parser.error(f"{', '.join(unknown)}: the benchmarks are {', '.join(names)}")

raise_open_file_limit()
gc.set_threshold(1_000_000)  # a pause in the load generator would be counted as delay
charts = {}
if arguments.against:
    charts = uvloop.run(compare.against(arguments.against, arguments.names or names, arguments.runs or 3))
else:
    for name in arguments.names or names:
        module = importlib.import_module(f"bench.{name}")
        print(f"{name}: {module.__doc__.splitlines()[0]}", flush=True)
        charts |= uvloop.run(module.main(arguments.runs or 5)) or {}
if arguments.plot:
    plot(charts, arguments.plot)
