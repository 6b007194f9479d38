"""A runner in a process of its own. Each line that it reads is a tool to call, and each that it prints a result."""

import json
import sys

from tests.server.running import Ops

if __name__ == "__main__":
    ops = Ops()
    for line in sys.stdin:
        print(json.dumps(ops.does(line.strip(), user=sys.argv[1])[0]), flush=True)
