"""The resources in FHIR's JSON files: bundles, single resources, and a bulk export's lines."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from fedmedi.errors import InputError
from fedmedi.files import UNREADABLE, unpacked, visible_files
from fedmedi.importers.standards.export import LeftOut

Json = dict[str, Any]

MAX_JSON_BYTES = 2**27
_NAME = re.compile(r".*\.(?P<form>json|ndjson|jsonl)(\.(gz|bz2|xz))?")


def resources(source: Path, left_out: LeftOut) -> Iterator[tuple[str, Json, str]]:
    """Each with its place, for messages, and its `fullUrl` in a bundle."""
    paths = visible_files(source) if source.is_dir() else [source] * source.exists()
    found = [(path, match) for path in paths if (match := _NAME.fullmatch(path.name.lower()))]
    if not found:
        raise InputError(
            f"{source}: holds no .json or .ndjson file. Give the folder with the export, and "
            "unpack a .zip or .tar archive first."
        )
    left_out["files that are not named as JSON"] += len(paths) - len(found)
    for path, match in found:
        try:
            with unpacked(path) as file:
                for place, document in _documents(path, file, match["form"] != "json"):
                    yield from _unbundled(place, document, "", left_out)
        except UNREADABLE:
            raise InputError(f"{path}: cannot be read or unpacked. Copy it again.") from None


def _documents(path: Path, file: IO[bytes], has_lines: bool) -> Iterator[tuple[str, Any]]:
    if not has_lines:
        # Some servers name a bulk export's files .json. Their first line is whole by itself.
        first = file.readline(MAX_JSON_BYTES + 1).strip()
        has_lines = first.startswith(b"{") and first.endswith(b"}") and b'"resourceType"' in first
        file.seek(0)
    if not has_lines:
        yield str(path), _parsed(str(path), file.read(MAX_JSON_BYTES + 1))
        return
    for number, line in enumerate(iter(lambda: file.readline(MAX_JSON_BYTES + 1), b""), 1):
        if not line.isspace():
            yield (place := f"{path}, line {number}"), _parsed(place, line)


def _parsed(place: str, content: bytes) -> Any:
    if len(content) > MAX_JSON_BYTES:
        raise InputError(
            f"{place}: is larger than the limit of {MAX_JSON_BYTES // 2**20} MiB for one JSON "
            "document. Export smaller bundles, or NDJSON with one resource on each line."
        )
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        cause = f"{error.msg}: character {error.pos + 1}"
    except (ValueError, RecursionError):
        cause = "it is not UTF-8, or is nested too deeply"
    raise InputError(f"{place}: is not JSON ({cause}). Export or copy it again.")


def _unbundled(
    place: str, document: Any, address: str, left_out: LeftOut
) -> Iterator[tuple[str, Json, str]]:
    pending = [(document, address)]
    while pending:
        content, address = pending.pop()
        match content:
            case {"resourceType": "Bundle", "type": "history"}:
                raise InputError(
                    f"{place}: is a history, which holds versions that were later corrected. "
                    "Export the current resources."
                )
            case {"resourceType": "Bundle", "entry": list(inner)} | list(inner):
                pending += [(own, "") for own in reversed(inner)]
            case {"resourceType": str()}:
                yield place, content, address
            case {"resource": resource}:
                pending.append((resource, str(content.get("fullUrl") or "")))
            case _:
                left_out["JSON values that are no FHIR resources"] += 1
