import argparse
import os
import platform
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from scripts.benchmarks import report, summary

SUITES = {
    "updates": "updating.report_updates",
    "batches": "updating.report_batches",
    "levelwise": "updating.report_levelwise",
    "stalls": "stalls.report_stalls",
    "scale": "scaling.report_scale",
    "turnover": "scaling.report_turnover",
    "million": "scaling.report_million",
    "mining": "mining.report_mining",
    "rules": "mining.report_rules",
    "algorithms": "mining.report_algorithms",
    "queries": "querying.report_queries",
    "recommendations": "recommending.report_recommendations",
    "accuracy": "accuracy.report_accuracy",
    "command": "commands.report_mine_command",
    "reading": "commands.report_reading",
    "starts": "commands.report_startup",
    "http": "serving.report_http",
    "event": "serving.report_single_event",
    "kafka": "serving.report_kafka",
    "publishing": "publishing.report_publishing",
    "groups": "grouping.report_groups",
    "join": "joining.report_join",
    "avro": "avro.report_avro",
    "stored": "serving.report_memory",
}

parser = argparse.ArgumentParser(prog="scripts/bench", description="Prints Markdown tables.")
parser.add_argument("suites", nargs="*", metavar="SUITE", help="any of " + ", ".join(SUITES))
parser.add_argument("--plots", type=Path, metavar="DIR", help="output directory for the plots")
arguments = parser.parse_args()
if unknown_suites := set(arguments.suites) - set(SUITES):
    parser.error(f"unknown suite {unknown_suites.pop()!r}; known: {', '.join(SUITES)}")
report.plot_directory = arguments.plots

packages = ("numba", "numpy", "pyfim", "rusket", "duckdb", "kafka-python")
print(f"{os.cpu_count()} cores, Python {platform.python_version()}, ", end="")
print(", ".join(f"{name} {version(name)}" for name in packages))
for suite in arguments.suites or SUITES:
    module_name, function_name = SUITES[suite].split(".")
    getattr(import_module(f"scripts.benchmarks.{module_name}"), function_name)()
summary.report_summary()
