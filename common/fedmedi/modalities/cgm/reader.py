"""A site's `cgm/` folder, as a trace for each patient."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from fedmedi.config.site import SiteSettings
from fedmedi.data.output import write_table
from fedmedi.data.report import ReadReport
from fedmedi.data.tables import COMPRESSIONS, FORMATS
from fedmedi.data.times import UnsettledDates
from fedmedi.errors import InputError
from fedmedi.files import entry_named, visible_files
from fedmedi.modalities.cgm.export import Export
from fedmedi.modalities.cgm.nightscout import read_nightscout
from fedmedi.modalities.cgm.ohio import read_ohio
from fedmedi.modalities.cgm.tabular import read_tabular
from fedmedi.modalities.cgm.trace import Contradiction, Trace, merge

FOLDER = "cgm"

_READERS: dict[str, Callable[[Path, SiteSettings], Export]] = {
    ".json": read_nightscout,
    ".xml": read_ohio,
    **dict.fromkeys(FORMATS, read_tabular),
}


def exports_by_patient(site_folder: Path) -> dict[str, list[Path]]:
    """`cgm/ID/anything`, or `cgm/ID.csv`."""
    folder, found = entry_named(site_folder, FOLDER), dict[str, list[Path]]()
    for entry in sorted(folder.iterdir()) if folder and folder.is_dir() else []:
        if entry.name.startswith((".", "__")):
            continue
        if entry.is_dir():
            found.setdefault(entry.name.strip(), []).extend(visible_files(entry))
        elif _unpacked(entry).suffix.lower() in _READERS:
            found.setdefault(_unpacked(entry).stem.strip(), []).append(entry)
    return found


def read_export(path: Path, site: SiteSettings) -> Export:
    if _unpacked(path).suffix.lower() == ".pdf":
        raise InputError(f"{path}: is a printed report. Export the readings as CSV.")
    return _READERS.get(_unpacked(path).suffix.lower(), read_tabular)(path, site)


def read_traces(site_folder: Path, site: SiteSettings, report: ReadReport) -> dict[str, Trace]:
    traces, left_out, notes = {}, Counter[str](), Counter[str]()
    for patient, paths in exports_by_patient(site_folder).items():
        exports = []
        for path in paths:
            try:
                export = read_export(path, site)
            except UnsettledDates:
                raise
            except InputError as problem:
                report.skipped[str(path)] = str(problem).removeprefix(str(path)).lstrip(":, ")
                continue
            if not export.events and not (export.glucose > 0).any():
                report.skipped[str(path)] = "has no sensor reading. Export it again."
            exports.append(export)
            notes.update(export.notes)
        try:
            trace = merge(exports, left_out)
        except Contradiction as problem:
            fix = "Remove any other person's file or, if one is in UTC, set timezone in site.toml."
            report.skipped[str(site_folder / FOLDER / patient)] = f"{problem}. {fix}"
            continue
        if trace:
            traces[patient], report.cgm[patient] = trace, trace.summary()
    for what, count in left_out.items():
        report.drop(f"CGM: {what}", count)
    report.converted |= {f"CGM: {what}": f"{n:,} readings" for what, n in notes.items() if n}
    return traces


def summaries(site_folder: Path) -> pd.DataFrame:
    if not (site_folder.is_dir() and exports_by_patient(site_folder)):
        raise InputError(f"{site_folder}: has no {FOLDER}/ with a folder for each patient. Add it.")
    report = ReadReport(file=str(site_folder))
    report.patients = len(read_traces(site_folder, SiteSettings.read(site_folder), report))
    report.log()
    if not report.cgm:
        raise InputError(f"{site_folder / FOLDER}: no export can be read. The log above says why.")
    return pd.DataFrame({"patient_id": n, **own.model_dump()} for n, own in report.cgm.items())


def write_trace(site_folder: Path, patient: str, trace: Trace) -> None:
    if Path(patient).name != patient or patient.startswith("."):
        raise InputError(f"{patient!r} cannot name a folder under {FOLDER}/. Change that id.")
    write_table(trace.table(), site_folder / FOLDER / patient / "readings.csv")


def _unpacked(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path
