"""Measurements on disk, filed under a digest of everything that they depend on."""

import hashlib
import json
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import semiquant_ext

Record = dict[str, Any]


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _contents_digest(paths: Iterable[Path]) -> str:
    return digest([hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(paths)])


def problem_digest(problem: Path) -> str:
    """Of the PEtab files in the folder of this YAML file."""
    files = problem.parent.iterdir()
    return _contents_digest(path for path in files if path.suffix in (".yaml", ".xml", ".tsv"))


def source_digest() -> str:
    return _contents_digest(Path(semiquant_ext.__file__).parent.rglob("*.py"))


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in ("amici", "fides", "petab", "pypesto")}


class RecordFile:
    """One JSON line per finished piece of work. Another ``key`` gives another file."""

    def __init__(self, out: Path, label: str, *key: object) -> None:
        self.path = out / "records" / f"{label}-{digest(library_versions(), *key)}.jsonl"

    def read(self) -> list[Record]:
        if not self.path.exists():
            return []
        return [json.loads(line) for line in self.path.read_text().splitlines()]

    def append(self, record: Record) -> None:
        # Replace the whole file, so that neither a kill nor a reader meets half a line.
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_suffix(".draft")
        draft.write_text("".join(json.dumps(entry) + "\n" for entry in [*self.read(), record]))
        draft.replace(self.path)

    def once(self, measure: Callable[..., Record], *arguments: object) -> Record:
        """The file's first record, measured now if there is none."""
        if not self.path.exists():
            self.append(measure(*arguments))
        return self.read()[0]
