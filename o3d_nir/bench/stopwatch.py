"""A script that runs a command, and writes its time and peak memory to a file: stopwatch.py FILE COMMAND...

A child's peak memory starts at its parent's, so the benchmark, which is large, cannot be the parent.
"""

import json
import os
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    Path(sys.argv[1]).write_text(
        json.dumps([time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak / 1e6])
    )
    sys.exit(os.waitstatus_to_exitcode(status))
