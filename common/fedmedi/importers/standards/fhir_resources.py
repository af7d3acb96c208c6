"""Each kind of resource as rows of text, with its references and times still as written."""

from collections.abc import Callable, Iterator

from fedmedi.importers.standards.fhir_elements import (
    at,
    best_code,
    codes,
    codings,
    plain_text,
    span,
    target,
    title,
)
from fedmedi.importers.standards.fhir_files import Json
from fedmedi.importers.standards.measurements import (
    BY_LOINC,
    HABIT_BY_CODE,
    SMOKING,
    SMOKING_LOINC,
)

Row = dict[str, object]
Rows = Iterator[Row]

_NOT_DATA = frozenset(
    {"entered-in-error", "cancelled", "refuted", "differential", "draft", "planned", "registered"}
    | {"not-taken", "not-done", "intended", "proposal", "option"}
)
_INPATIENT = ("IMP", "ACUTE", "NONAC")
_NO_ALLERGY = frozenset({"716186003", "409137002"})
_DAYS = {"d": 1, "wk": 7, "mo": 30}


class Unused(Exception):
    """The resource is left out, for this reason."""


def check_is_data(resource: Json) -> None:
    states = [at(resource, own) for own in ("status", "docStatus", "intent")]
    for state in (*states, *codes(resource.get("verificationStatus"))):
        if state in _NOT_DATA:
            raise Unused(f"marked {state}")
    if resource.get("doNotPerform"):
        raise Unused("marked doNotPerform")
    # The standard forbids using a resource whose modifier is not understood.
    if resource.get("modifierExtension"):
        raise Unused("with a modifierExtension")


def encounter(resource: Json) -> Rows:
    if (resource.get("class") or {}).get("code") not in _INPATIENT:
        raise Unused("that are no inpatient stays")
    outcome = codes(at(resource, "hospitalization", "dischargeDisposition"))
    goes_on = at(resource, "status") in ("arrived", "triaged", "in-progress", "onleave")
    yield {
        "stay": resource["id"],
        "start": at(resource, "period", "start"),
        "end": "" if goes_on else at(resource, "period", "end"),
        # HL7's code for "expired", and that of US billing.
        "died": "yes" if {"exp", "20"}.intersection(outcome) else "",
    }


def observation(resource: Json) -> Rows:
    start, end = span(resource, "effective")
    times: Row = {"time": end or start or at(resource, "issued"), "known": at(resource, "issued")}
    is_used = False
    for part in (resource, *(resource.get("component") or ())):
        loinc = codes(part.get("code"), "LOINC")
        if SMOKING_LOINC in loinc:
            habits = [HABIT_BY_CODE.get(own) for own in codes(part.get("valueCodeableConcept"))]
            variable, value = SMOKING, next((own for own in habits if own is not None), "")
        elif variable := next(filter(None, map(BY_LOINC.get, loinc)), ""):
            value = at(part, "valueQuantity", "value")
        else:
            continue
        is_used, quantity = True, part.get("valueQuantity") or {}
        is_ucum = "unitsofmeasure.org" in (quantity.get("system") or "unitsofmeasure.org")
        yield times | {
            "variable": variable,
            "value": value,
            "unit": (is_ucum and at(quantity, "code")) or at(quantity, "unit"),
            "comparator": at(quantity, "comparator"),
        }
    if not is_used:
        raise Unused("of other kinds, or with no LOINC code")


def condition(resource: Json) -> Rows:
    concept = resource.get("code")
    if not (code := best_code(concept, "ICD10", "ICD9", "SNOMED")):
        raise Unused("with no ICD or SNOMED code")
    snomed = codes(concept, "SNOMED")
    yield {
        "stay": target(resource.get("encounter"), "Encounter"),
        # An onset can be entered years later.
        "time": at(resource, "recordedDate") or span(resource, "onset")[0],
        "code": code,
        "snomed": snomed[0] if snomed else "",
        "name": title(concept, "SNOMED") if snomed else "",
    }


def medication(resource: Json) -> Row:
    """A `Medication`, which others point at. One that has no code is named by its ingredients."""
    concept, parts = resource.get("code"), resource.get("ingredient") or ()
    names = [title(own.get("itemCodeableConcept"), "RXNORM") for own in parts]
    return {
        "drug": title(concept, "RXNORM") or " + ".join(filter(None, names)),
        "code": best_code(concept, "ATC", "RXNORM"),
    }


def drug_use(resource: Json) -> Rows:
    """A request, a statement or an administration."""
    pointer = resource.get("medicationReference") or {}
    contained = {f"#{own.get('id')}": own for own in resource.get("contained") or ()}
    inline = {"code": resource.get("medicationCodeableConcept")}
    drug = medication(contained.get(at(pointer, "reference"), inline))
    start, stop = span(resource, "effective")
    if resource["resourceType"] == "MedicationStatement" and "effectivePeriod" not in resource:
        stop = ""
    dosages = resource.get("dosageInstruction") or resource.get("dosage")
    if isinstance(dosages, list) and dosages:
        # A tapering dose has several steps.
        bounds = [at(own, "timing", "repeat", "boundsPeriod") or {} for own in dosages]
        starts, ends = ([at(own, side) for own in bounds] for side in ("start", "end"))
        start, stop = start or min(starts), stop or (max(ends) if all(ends) else "")
    start = start or at(resource, "authoredOn") or at(resource, "dateAsserted")
    has_ended = at(resource, "status") in ("stopped", "completed")
    yield drug | {
        "drug": drug["drug"] or at(pointer, "display"),
        "medication": target(pointer, "Medication"),
        "start": start,
        "stop": stop,
        "days": _days_supplied(resource.get("dispenseRequest") or {}) if has_ended else "",
    }


def _days_supplied(request: Json) -> float:
    supply = request.get("expectedSupplyDuration") or {}
    days = float(supply.get("value") or 0) * _DAYS.get(at(supply, "code"), 0)
    return max(1, days * (1 + int(request.get("numberOfRepeatsAllowed") or 0)))


def document(resource: Json) -> Rows:
    attachments = [own.get("attachment") or {} for own in resource.get("content") or ()]
    kinds = [resource.get("type"), *(resource.get("category") or ())]
    words = [f"{at(own, 'code')} {at(own, 'display')}" for kind in kinds for own in codings(kind)]
    # Several attachments are one document in several formats.
    for attachment in attachments:
        if (text := plain_text(attachment)) is not None:
            yield {
                "time": at(resource, "date"),
                "created": at(attachment, "creation"),
                "kind": " ".join([*words, *map(title, kinds), at(attachment, "title")]),
                "text": text,
            }
            return
    raise Unused("that hold no plain text")


def allergy(resource: Json) -> Rows:
    if "resolved" in codes(resource.get("clinicalStatus")):
        raise Unused("marked resolved")
    if {*(resource.get("category") or ["medication"])} <= {"food", "environment"}:
        raise Unused("to food or the environment")
    if _NO_ALLERGY.intersection(codes(resource.get("code"), "SNOMED")):
        yield {"drug": "NKDA"}
        return
    substances = [own.get("substance") for own in resource.get("reaction") or ()]
    names = [title(own, "RXNORM") for own in (resource.get("code"), *substances)]
    for name in [*filter(None, names)] or [""]:
        yield {"drug": name}


READERS: dict[str, tuple[str, Callable[[Json], Rows]]] = {
    "Encounter": ("stays", encounter),
    "Observation": ("measurements", observation),
    "Condition": ("diagnoses", condition),
    "MedicationRequest": ("drugs", drug_use),
    "MedicationStatement": ("drugs", drug_use),
    "MedicationAdministration": ("drugs", drug_use),
    "DocumentReference": ("notes", document),
    "AllergyIntolerance": ("allergies", allergy),
}
"""By resource, the table that its rows go to."""
