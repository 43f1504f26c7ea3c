"""Runs one Python case on inputs of growing size, and prints what a cold process would need for each."""

import importlib
import json
import resource
import sys
import time
from pathlib import Path

launched, (function, *arguments), paths = json.loads(sys.argv[1])
module, name = function.split(".")
work = getattr(importlib.import_module(module), name)(*arguments)
runs, start_up = [], 0.0
for path in map(Path, paths):
    start = time.time() if runs else launched
    work(path)
    runs.append((start_up + time.time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024))
    start_up = runs[0][0]
print(json.dumps(runs))
