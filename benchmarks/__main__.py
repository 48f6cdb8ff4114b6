"""Run every benchmark, one after another: ``python -m benchmarks --data DIR``."""

import subprocess
import sys
from pathlib import Path

failed = []
for script in sorted(Path(__file__).parent.glob("[a-z]*.py")):
    if "arguments(" in script.read_text("utf-8") and script.stem != "common":
        print(f"\n# {script.stem}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{script.stem}", *sys.argv[1:]]).returncode:
            failed.append(script.stem)
sys.exit(f"These did not finish: {', '.join(failed)}" if failed else 0)
