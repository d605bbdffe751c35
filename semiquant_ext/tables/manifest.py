"""The YAML file that lists a problem's model and tables."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from semiquant_ext.errors import InputError
from semiquant_ext.tables.faults import Faults, misspelling_of, quote
from semiquant_ext.tables.schema import SCHEMAS
from semiquant_ext.tables.text import read_text

EXTENSION = "semiquant_ext"
EXTENSION_VERSION = "0.1.0"
DEFAULT_MODEL_ID = "model"

MAX_YAML_MEGABYTES = 1
MAX_YAML_VALUES = 100_000
MAX_YAML_DEPTH = 30

_TAG = "tag:yaml.org,2002:"
_FILE_KEYS = {
    "parameters": "parameter_files",
    "observables": "observable_files",
    "measurements": "measurement_files",
    "conditions": "condition_files",
    "experiments": "experiment_files",
    "mapping": "mapping_files",
}
_ESSENTIAL = ("parameters", "observables", "measurements")


class _Loader(yaml.SafeLoader):
    pass


class _Dumper(yaml.SafeDumper):
    pass


# PyYAML follows YAML 1.1, in which 1e-3 is a string.
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(
        f"{_TAG}float", re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
    )


@dataclass(frozen=True)
class Manifest:
    version: int
    name: str
    model_id: str
    model: Path
    tables: dict[str, list[Path]]
    extension: dict[str, Any]


def read_manifest(path: Path) -> Manifest:
    content = _load(path)
    if not isinstance(content, dict) or "format_version" not in content:
        raise InputError(
            f"{path}: there is no format_version. Give the YAML file of a PEtab problem, "
            "which lists its model and tables."
        )
    major = str(content["format_version"]).split(".")[0]
    if major not in ("1", "2"):
        raise InputError(
            f"{path}: format_version {quote(content['format_version'])} is not supported. "
            "Use PEtab 1 or 2.0.0."
        )
    version, faults = int(major), Faults()
    keys = {kind: _FILE_KEYS[kind] for kind in SCHEMAS[version]}
    if version == 1:
        keys["parameters"] = "parameter_file"
        sections = [content, *(p for p in _as_list(content.get("problems")) if isinstance(p, dict))]
        model_id, models = DEFAULT_MODEL_ID, _locations(sections, "sbml_files", path)
    else:
        sections = [content]
        model_id, models = _v2_models(content.get("model_files"), path)
    _check_keys(sections, [*keys.values(), "extensions"], path, faults)
    tables = {kind: _locations(sections, key, path) for kind, key in keys.items()}
    for kind in _ESSENTIAL:
        if not tables[kind]:
            faults.add(str(path), f"no table of {kind} is listed. Name one under {keys[kind]}.")
    if len(models) != 1:
        key = "sbml_files" if version == 1 else "model_files"
        faults.add(str(path), f"{key} {describe_model_count([model.name for model in models])}")
    faults.raise_any()
    extension = own_extension(content.get("extensions"), str(path))
    name = str(content.get("id") or path.stem)
    return Manifest(version, name, model_id, models[0], tables, extension)


def describe_model_count(names: list[str]) -> str:
    listed = f" ({', '.join(map(quote, names[:5]))})" if names else ""
    return f"lists {len(names)} models{listed}. A problem needs exactly one, in SBML."


def own_extension(extensions: Any, origin: str) -> dict[str, Any]:
    """This package's settings. Another extension is refused if the problem depends on it."""
    extensions = extensions or {}
    if not isinstance(extensions, Mapping) or not all(
        isinstance(entry or {}, Mapping) for entry in extensions.values()
    ):
        raise InputError(
            f"{origin}: extensions must map each name to its settings. "
            f"Indent '{EXTENSION}:' under it, and the settings under that."
        )
    faults = Faults()
    for name, entry in extensions.items():
        if name == EXTENSION:
            continue
        if name.casefold().startswith("semiquant") or misspelling_of(name, [EXTENSION]):
            faults.add(origin, f"unknown extension {quote(name)}. Did you mean {EXTENSION!r}?")
        elif (entry or {}).get("required"):
            faults.add(
                origin,
                f"the problem requires the extension {quote(name)}, which is not supported. "
                "If the fit does not depend on it, set 'required: false'.",
            )
    faults.raise_any()
    settings = extensions.get(EXTENSION) or {}
    return {key: value for key, value in settings.items() if key not in ("version", "required")}


def manifest_text(manifest: Manifest) -> str:
    """The YAML file, with the manifest's paths as they are."""
    files = {_FILE_KEYS[kind]: list(map(str, paths)) for kind, paths in manifest.tables.items()}
    content: dict[str, Any]
    if manifest.version == 1:
        content = {"format_version": 1, "parameter_file": files.pop("parameter_files")[0]}
        content["problems"] = [{"sbml_files": [str(manifest.model)], **files}]
    else:
        model = {"location": str(manifest.model), "language": "sbml"}
        content = {"format_version": "2.0.0", "model_files": {manifest.model_id: model}, **files}
    if manifest.extension:
        # Other tools may ignore a block that leaves the likelihood as PEtab states it.
        required = any(value for key, value in manifest.extension.items() if key != "simulator")
        entry = {"version": EXTENSION_VERSION, "required": required, **manifest.extension}
        content["extensions"] = {EXTENSION: entry}
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False)


def _load(path: Path) -> Any:
    text = read_text(path, MAX_YAML_MEGABYTES)
    try:
        _check_depth(text, path)
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _prepare(root, path)
        return loader.construct_document(root)
    except InputError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        origin = f"{path}, line {mark.line + 1}" if mark else path
        cause = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(
            f"{origin}: this is not valid YAML ({cause}). Give the problem's YAML file, "
            "and check its indentation and quotes."
        ) from None


def _check_depth(text: str, path: Path) -> None:
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_YAML_DEPTH:
            raise InputError(
                f"{path}, line {event.start_mark.line + 1}: the nesting is above the limit of "
                f"{MAX_YAML_DEPTH} levels. Check the brackets and the indentation."
            )


def _prepare(root: yaml.Node, path: Path) -> None:
    """Count the values with aliases expanded, and keep keys such as ``NO``, and dates, as text."""
    pending, count = [(root, 0)], 0
    while pending:
        node, depth = pending.pop()
        if node.tag == f"{_TAG}timestamp":
            node.tag = f"{_TAG}str"
        if isinstance(node, yaml.ScalarNode):
            continue
        children = node.value
        if isinstance(node, yaml.MappingNode):
            _prepare_keys([key for key, _ in node.value], path)
            children = [child for pair in node.value for child in pair]
        count += len(children)
        if count > MAX_YAML_VALUES or depth > MAX_YAML_DEPTH:
            raise InputError(
                f"{path}: with its aliases expanded, the file is above the limit of "
                f"{MAX_YAML_VALUES:,} values or {MAX_YAML_DEPTH} levels. Remove the aliases."
            )
        pending += [(child, depth + 1) for child in children]


def _prepare_keys(keys: list[yaml.Node], path: Path) -> None:
    seen = set()
    for key in keys:
        if isinstance(key, yaml.ScalarNode) and key.tag != f"{_TAG}merge":
            if key.value in seen:
                raise InputError(
                    f"{path}, line {key.start_mark.line + 1}: the key {quote(key.value)} is "
                    "repeated. Merge the two entries."
                )
            seen.add(key.value)
            key.tag = f"{_TAG}str"


def _check_keys(
    sections: list[dict[str, Any]], known: list[str], path: Path, faults: Faults
) -> None:
    for key in (key for section in sections for key in section if key not in known):
        if key == EXTENSION:
            faults.add(str(path), f"{EXTENSION} is misplaced. Indent it under 'extensions:'.")
        elif meant := misspelling_of(key, known):
            faults.add(str(path), f"unknown key {quote(key)}. Did you mean {meant!r}?")


def _v2_models(entries: Any, path: Path) -> tuple[str, list[Path]]:
    if not entries:
        return DEFAULT_MODEL_ID, []
    if not isinstance(entries, dict) or not all(isinstance(e, dict) for e in entries.values()):
        raise InputError(
            f"{path}: model_files has the wrong form. "
            "Write 'model_files: {model: {location: model.xml, language: sbml}}'."
        )
    if len(entries) > 1:
        raise InputError(f"{path}: model_files {describe_model_count(list(entries))}")
    ((model_id, entry),) = entries.items()
    if str(entry.get("language", "sbml")).casefold() != "sbml":
        raise InputError(
            f"{path}: the model {quote(model_id)} is in {quote(entry['language'])}, "
            "which is not supported. Export it to SBML."
        )
    return model_id, _locations([entry], "location", path)


def _locations(sections: list[dict[str, Any]], key: str, path: Path) -> list[Path]:
    found = []
    for name in (name for section in sections for name in _as_list(section.get(key))):
        if not isinstance(name, str) or "\0" in name:
            raise InputError(f"{path}: {key} holds {quote(name)}. List file names there.")
        if "://" in name:
            raise InputError(
                f"{path}: {key} holds the URL {quote(name)}, and nothing is downloaded. "
                "Save the file beside the problem, and give its name."
            )
        found.append(path.parent / name.replace("\\", "/"))
    return list(dict.fromkeys(found))


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
