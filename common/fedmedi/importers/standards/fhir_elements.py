"""FHIR's data types: references, coded concepts, times and attachments."""

import base64
import re
from email.message import Message
from typing import Any
from urllib.parse import unquote

from fedmedi.importers.standards.diagnoses import valid_code
from fedmedi.importers.standards.fhir_files import Json

_ADDRESS = re.compile(r"(?:.*/)?(?P<kind>[A-Z][A-Za-z]+)/(?P<id>[^/]+)(?:/_history/[^/]+)?")
_SYSTEMS = {
    "LOINC": r"https?://loinc\.org/?|urn:oid:2\.16\.840\.1\.113883\.6\.1",
    "SNOMED": r"https?://snomed\.info/sct.*|urn:oid:2\.16\.840\.1\.113883\.6\.96",
    "RXNORM": r".*/rxnorm|urn:oid:2\.16\.840\.1\.113883\.6\.88",
    "ICD10": r"(?!.*pcs).*icd-?10.*|urn:oid:2\.16\.840\.1\.113883\.6\.(3|90)",
    "ICD9": r".*icd-?9.*|urn:oid:2\.16\.840\.1\.113883\.6\.103",
    "ATC": r".*/atc|urn:oid:2\.16\.840\.1\.113883\.6\.73",
}
_ANY_SYSTEM = re.compile("|".join(f"(?P<{k}>{own})" for k, own in _SYSTEMS.items()), re.IGNORECASE)


def at(element: Any, *path: str) -> Any:
    """The first value down this path, or "" if there is none."""
    for name in path:
        element = (element[0] if isinstance(element, list) else element).get(name)
        if element in (None, [], {}):
            return ""
    return element


def address_key(address: str, kind: str) -> str:
    """The same for every way to point at one resource, and "" for one of another kind."""
    if "?identifier=" in address:
        return unquote(address.partition("?identifier=")[2])
    if match := _ADDRESS.fullmatch(address):
        return match["id"] if match["kind"] == kind else ""
    return address.removeprefix("urn:uuid:")


def identifier_key(identifier: Json) -> str:
    return f"{at(identifier, 'system')}|{identifier['value']}" if at(identifier, "value") else ""


def target(reference: Any, kind: str) -> str:
    if not reference:
        return ""
    if address := at(reference, "reference"):
        return address_key(address, kind)
    return identifier_key(reference.get("identifier") or {})


def codings(concept: Any, system: str = "") -> list[Json]:
    found = (concept and concept.get("coding")) or []
    return [own for own in found if not system or _system_of(own) == system]


def codes(concept: Any, system: str = "") -> list[str]:
    return [str(own["code"]) for own in codings(concept, system) if own.get("code")]


def best_code(concept: Any, *systems: str) -> str:
    """As `visits.csv` spells it, from the first of these systems that has one."""
    found = (valid_code(system, own) for system in systems for own in codes(concept, system))
    return next(filter(None, found), "")


def title(concept: Any, system: str = "") -> str:
    """That system's name for it, or else any other, or its code."""
    displays = [own.get("display") for own in codings(concept, system)]
    others = [own.get("display") for own in codings(concept)]
    names = [*displays, concept and concept.get("text"), *others, *codes(concept)]
    return str(next(filter(None, names), ""))


def span(resource: Json, stem: str) -> tuple[str, str]:
    """The start and end of an element such as `effective[x]`."""
    moment = at(resource, f"{stem}DateTime") or at(resource, f"{stem}Instant")
    period = resource.get(f"{stem}Period") or {}
    return moment or at(period, "start"), moment or at(period, "end")


def plain_text(attachment: Json) -> str | None:
    """None unless it is plain text that the resource itself holds, in a known encoding."""
    header = Message()
    header["content-type"] = at(attachment, "contentType") or "application/octet-stream"
    if header.get_content_type() != "text/plain" or not at(attachment, "data"):
        return None
    try:
        content = base64.b64decode("".join(attachment["data"].split()), validate=True)
        return content.decode(header.get_content_charset("utf-8"), errors="replace")
    except (ValueError, LookupError):
        return None


def _system_of(coding: Json) -> str | None:
    match = _ANY_SYSTEM.fullmatch(coding.get("system") or "")
    return match and match.lastgroup
