"""One job of the Snakefile: ``python -m benchmark_problems.studies.step RULE TASK OUTPUT``.

Imports wait for the rule, since a figure needs no pyPESTO and that takes seconds to load.
"""

import json
import sys
from importlib import import_module
from pathlib import Path

from benchmark_problems.bench.records import Record
from benchmark_problems.studies.sources import Source


def generate(task: Record, _: Path) -> None:
    from benchmark_problems.generate import NOISE
    from benchmark_problems.generate import generate as synthesise
    from benchmark_problems.hybrid.problems import glycolysis, stat5

    source, collection = Source(task["name"], noise=task.get("noise")), task.get("collection")
    for data_set in task["data_sets"]:
        folder = source.yaml(data_set).parent
        if source.name == "glycolysis":
            points, percent = map(int, data_set.split("_"))
            glycolysis(folder, points, percent)
        elif source.name == "stat5":
            stat5(folder, data_set, collection and Path(collection))
        else:
            straight, noise = source.yaml(data_set, linear=True).parent, source.noise or NOISE
            synthesise(source.name, folder, data_set, noise=noise)
            synthesise(source.name, straight, data_set, "linear", noise=noise)


def measure(task: Record, output: Path) -> None:
    module = import_module(f"{__package__}.measuring.{task['study']}")
    source = Source(**task["problem"])
    records = module.measure(source, **task["options"])
    output.write_text(json.dumps([{"problem": source.name, **record} for record in records]))


def show(task: Record, output: Path) -> None:
    from benchmark_problems.studies.showing.writing import write

    module = import_module(f"{__package__}.showing.{task['study']}")
    records = [record for file in task["files"] for record in json.loads(Path(file).read_text())]
    write(output, module.show(records))


if __name__ == "__main__":
    rule, task, output = sys.argv[1:]
    {"generate": generate, "measure": measure, "show": show}[rule](json.loads(task), Path(output))
