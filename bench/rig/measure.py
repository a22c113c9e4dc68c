"""CPU, memory and summaries."""

import contextlib
import statistics
import tempfile
import time
from pathlib import Path

import psutil


def _family(process):
    root = psutil.Process(process.popen.pid)
    return [root, *root.children(recursive=True)]


def cpu_s(process):
    """User and system time, of the process and its children."""
    return sum(_cpu_clock_s(member.pid) + sum(member.cpu_times()[2:4]) for member in _family(process))


def _cpu_clock_s(pid):
    """psutil counts in hundredths of a second. This is the clock that clock_getcpuclockid(3) names."""
    return time.clock_gettime(~pid << 3 | 2)


def memory_kb(process):
    """Proportional set size, so that pages shared after a fork count once."""
    return sum(member.memory_full_info().pss for member in _family(process)) / 1024


def percentile(values, share):
    return sorted(values)[min(int(len(values) * share), len(values) - 1)]


def spread(values, digits=1):
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def report(name, value):
    print(f"  {name:<70} {value}", flush=True)


@contextlib.contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="tidewire-bench-") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)
