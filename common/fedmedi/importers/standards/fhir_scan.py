"""One pass over an export. Its files come in any order, so references are followed afterwards."""

import re
from collections import Counter, defaultdict
from datetime import datetime
from pathlib import Path

import pandas as pd

from fedmedi.errors import InputError
from fedmedi.importers.standards.export import LeftOut
from fedmedi.importers.standards.fhir_elements import address_key, at, identifier_key, target
from fedmedi.importers.standards.fhir_files import Json, resources
from fedmedi.importers.standards.fhir_resources import (
    READERS,
    Row,
    Unused,
    check_is_data,
    medication,
)
from fedmedi.importers.standards.spool import Spool

_LETTERS_AT_ONCE = 2**21
_TIMES = ("time", "known", "created", "start", "stop", "end", "birth", "death")
_TIME = re.compile(
    r"\d{4}(-\d\d(-\d\d([T ]\d\d:[\d:.]+(?P<zone>Z|[+-](0\d|1[0-4]):?[0-5]\d)?)?)?)?"
)


class _NoTime(Exception):
    pass


class Scan:
    def __init__(self, source: Path) -> None:
        self.left_out = LeftOut()
        self.tables: dict[str, Spool] = defaultdict(Spool)
        self.people: dict[str, dict[str, str]] = {}
        self.drugs: dict[str, dict[str, str]] = {}
        self._aliases: dict[str, dict[str, str]] = defaultdict(dict)
        self._successors: dict[str, str] = {}
        self._zones = Counter[str]()
        self._rows: dict[str, list[dict[str, str]]] = defaultdict(list)
        self._letters = 0
        for place, resource, address in resources(source, self.left_out):
            kind = resource["resourceType"]
            try:
                self._add(kind, resource, address)
            except Unused as reason:
                self.left_out[f"{kind} resources {reason}"] += 1
            except _NoTime:
                raise InputError(
                    f"{place}: has a resource of type {kind} with a date that is not written like "
                    "2024-03-16 or 2024-03-16T14:30:00+01:00. Export it again in that form."
                ) from None
            except (AttributeError, TypeError, LookupError, ValueError, OverflowError):
                raise InputError(
                    f"{place}: has a resource of type {kind} whose elements are not as in FHIR R4. "
                    "Export it as R4, or find the fault with a FHIR validator."
                ) from None
        self._flush()
        for old, new in self._successors.items():
            if (successor := self.id_of("Patient", new)) in self.people and successor != old:
                del self.people[old]
                self.left_out["patients who were merged into another"] += 1

    def id_of(self, kind: str, key: str) -> str:
        """What a reference's key points at. For a merged patient, that is the survivor."""
        key, seen = self._aliases[kind].get(key, key), set()
        successors = self._successors if kind == "Patient" else {}
        while key in successors and key not in self.people and key not in seen:
            seen.add(key)
            key = self._aliases[kind].get(successors[key], successors[key])
        return key

    @property
    def offset(self) -> float:
        """Of the commonest time zone, in seconds. Dates, which have none, are taken to be in it."""
        zone = max(sorted(self._zones), key=self._zones.__getitem__, default="Z")
        ahead = datetime.strptime(zone, "%z").utcoffset()
        return ahead.total_seconds() if ahead else 0

    def _add(self, kind: str, resource: Json, address: str) -> None:
        if kind not in (*READERS, "Patient", "Medication"):
            self.left_out["resources of other types"] += 1
            return
        check_is_data(resource)
        # In a transaction, a new resource has only its address.
        own = resource["id"] = _text(resource.get("id") or address_key(address, kind)).strip()
        if kind in ("Patient", "Medication", "Encounter") and not own:
            raise Unused("with no id")
        if kind == "Patient":
            self._add_patient(own, resource)
        elif kind == "Medication":
            self.drugs[own] = self._cells(medication(resource))
        else:
            table, read = READERS[kind]
            patient = target(resource.get("subject") or resource.get("patient"), "Patient")
            for row in read(resource):
                self._add_row(table, row | {"patient_id": patient})
        if kind in ("Patient", "Medication", "Encounter"):
            keys = map(identifier_key, resource.get("identifier") or ())
            for key in {address_key(address, kind), *keys} - {own, ""}:
                # An identifier that two share points at neither.
                is_own = self._aliases[kind].get(key, own) == own
                self._aliases[kind][key] = own if is_own else ""

    def _add_patient(self, own: str, resource: Json) -> None:
        death, sex = at(resource, "deceasedDateTime"), at(resource, "gender").strip().lower()
        row = {
            "patient_id": own,
            "sex": sex if sex in ("female", "male") else "",
            "birth": at(resource, "birthDate"),
            "is_dead": "yes" if death or resource.get("deceasedBoolean") is True else "",
            "death": death,
        }
        self.people[own] = self._cells(row)
        for link in resource.get("link") or ():
            if at(link, "type") == "replaced-by":
                self._successors[own] = target(link.get("other"), "Patient")

    def _cells(self, row: Row) -> dict[str, str]:
        cells = {name: _text(own) for name, own in row.items()}
        for name in filter(cells.get, _TIMES):
            if not (time := _TIME.fullmatch(cells[name])):
                raise _NoTime
            # Servers often stamp results and documents in UTC, wherever they stand.
            if time["zone"] and name in ("time", "start"):
                self._zones[time["zone"]] += 1
        return cells

    def _add_row(self, table: str, row: Row) -> None:
        cells = self._cells(row)
        self._rows[table].append(cells)
        self._letters += sum(map(len, cells.values())) + len(cells)
        if self._letters > _LETTERS_AT_ONCE:
            self._flush()

    def _flush(self) -> None:
        for table, rows in self._rows.items():
            self.tables[table].add(pd.DataFrame(rows, dtype="str"))
        self._rows.clear()
        self._letters = 0


def _text(value: object) -> str:
    if isinstance(value, dict | list):
        raise TypeError("a single value was expected")
    # JSON can hold half of a surrogate pair, which UTF-8 cannot.
    text = str(value)
    return text if text.isascii() else text.encode(errors="replace").decode()
