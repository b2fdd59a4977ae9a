"""Runs the benchmarks, and saves their results in build/benchmarks."""

import argparse
import importlib
import json

from harness.project.manifests import ROOT

SUITES = ("library", "images", "node", "starts", "fleet", "learning")
RESULTS = ROOT / "build/benchmarks"

parser = argparse.ArgumentParser("make bench ARGS=")
parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; by default all")
parser.add_argument("--quick", action="store_true", help="leave out the largest sizes")
parser.add_argument("--rounds", type=int, default=3, help="how many runs each median is of")
parser.add_argument("--peers", nargs="+", help="for the library: any of bare, tkm and kopf")
options = parser.parse_args()
if unknown := set(options.suites) - set(SUITES):
    parser.error(f"there is no suite {unknown.pop()}")

RESULTS.mkdir(parents=True, exist_ok=True)
for suite in options.suites or SUITES:
    print(f"== {suite}", flush=True)
    figures = importlib.import_module(f"benchmarks.{suite}").run(options)
    (RESULTS / f"{suite}.json").write_text(json.dumps(figures, indent=2))
