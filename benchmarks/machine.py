"""Facts about this machine and its processes, from Linux's /proc."""

import os
import platform
import re
import time
from pathlib import Path


def memory_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def peak_memory_bytes(pid: int) -> int:
    """The most that a running process has had resident."""
    [kilobytes] = re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes) * 1024


def cpu_seconds(pid: int) -> float:
    """The time that a running process has spent on a core, in its own code and the kernel's."""
    # The id that clock_getcpuclockid gives. /proc counts only in steps of 10 ms.
    return time.clock_gettime(~pid << 3 | 2)


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {processor}, {memory_bytes() / 2**30:.0f} GiB"
