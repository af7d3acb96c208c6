"""`fedmedi init` and `fedmedi data`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fedmedi
from fedmedi.errors import listing
from fedmedi_cli.arguments import ALPHA, SITES, Alpha, AsJson, Folder, Sites, StudyFile
from fedmedi_cli.terminal import say, say_table

if TYPE_CHECKING:
    from fedmedi.data.report import ReadReport

app = typer.Typer(help="Check, import and split site folders.", no_args_is_help=True)

_NAMES = (
    "pima, brfss, nhanes, diabetes130, shanghai, colas, hall, hupa, ohio, aptos, eyepacs, idrid, "
    "drugscom, physionet2012, mimic3, mimic4, eicu; or a standard: omop, fhir"
)
DatasetName = Annotated[str, typer.Argument(help=_NAMES)]
ImportFolder = Annotated[Path, typer.Argument(help="A new folder, or one with other imports.")]


def init(
    folder: Folder,
    label: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column to predict. Repeatable.")
    ] = None,
) -> None:
    """Print a draft study file for a site folder."""
    from fedmedi.data.draft import draft_study

    say(draft_study(folder, label or []).rstrip())


@app.command()
def check(study: StudyFile, folder: Folder, as_json: AsJson = False) -> None:
    """Show what was read, what was left out and why, and what is missing."""
    from fedmedi.config.study import Study
    from fedmedi.data.cohort import read_cohort

    report = read_cohort(Study.read(study), folder).report
    if as_json:
        say(report.model_dump_json(indent=1))
        return
    _say_report(report)


def _say_report(report: "ReadReport") -> None:
    images = f", {report.images:,} images" if report.images else ""
    rows = f"{report.rows:,} rows{images} of " if report.rows or images else ""
    say(f"{report.file}: {rows}{report.patients:,} patients\n\nTasks")
    say_table(
        (
            task,
            f"{labels.labelled:,} labelled, {labels.unlabelled:,} not",
            listing(f"{name}: {count:,}" for name, count in labels.classes.items()),
        )
        for task, labels in report.tasks.items()
    )
    if report.missing:
        say("\nFeatures: missing, then lowest, median and highest")
    say_table(
        (
            name,
            f"{n:,}",
            f"{n / report.rows:.1%}",
            ", ".join(map("{:g}".format, report.spread.get(name, []))),
        )
        for name, n in report.missing.items()
    )
    if report.labs:
        say("\nLabs in the window: values, records, then lowest, median and highest")
    say_table(
        (name, f"{own.values:,}", f"{own.records:,}", ", ".join(map("{:g}".format, own.spread)))
        for name, own in report.labs.items()
    )
    for what, count in {"Notes in the window": report.notes, "Visits": report.visits}.items():
        if count:
            say(f"\n{what}: {count:,}")
    if report.absent_codes:
        say(f"Codes of the study that nobody has: {listing(report.absent_codes, 100)}")
        say("A class of drugs needs its system, as in ATC:A10.")
    if report.cgm:
        readings = sum(own.readings for own in report.cgm.values())
        say(f"\nCGM: {readings:,} readings of {len(report.cgm):,} patients")
    for modality, patients in report.unlisted.items():
        say(f"\nWith {modality} data, but no row in the table: {listing(patients)}. Check the ids.")
    sections: dict[str, Mapping[str, object]] = {
        "Converted": report.converted,
        "Left out": report.dropped | report.skipped,
    }
    for title, entries in sections.items():
        say(f"\n{title}" if entries else f"\n{title}: nothing")
        say_table(entries.items())
    say(f"\nColumns not in the study: {listing(report.unused_columns, 100) or 'none'}")
    if report.unused_variables:
        say(f"Lab variables not in the study: {listing(report.unused_variables, 100)}")


@app.command()
def glucose(
    folder: Folder,
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="Where to write.")],
) -> None:
    """Write each patient's time in range, GMI and variability. No study is needed."""
    from fedmedi.data.output import check_output, write_table

    check_output(out, folder)
    summaries = fedmedi.glucose_summary(folder)
    write_table(summaries.round(2), out)
    say(f"Wrote {len(summaries):,} rows to {out}")


@app.command("import")
def import_(
    name: DatasetName,
    source: Annotated[Path, typer.Argument(help="The publisher's file, or a folder of them.")],
    folder: ImportFolder,
) -> None:
    """Turn a public dataset, or an OMOP or FHIR export, into a site folder with a study.toml."""
    from fedmedi.importers import dataset_named, import_dataset

    say(dataset_named(name).credit + "\n")
    _say_imported(len(import_dataset(name, source, folder).patients), folder)


@app.command()
def fetch(
    name: DatasetName,
    folder: ImportFolder,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="Download from here, not the publisher.")
    ] = None,
) -> None:
    """Show a public dataset's terms, then download and import it."""
    from fedmedi.importers import dataset_named
    from fedmedi.importers.fetch import fetch_dataset

    say(dataset_named(name).credit + "\n")
    _say_imported(len(fetch_dataset(name, folder, mirror).patients), folder)


def _say_imported(rows: int, folder: Path) -> None:
    say(f"Wrote {rows:,} rows and study.toml to {folder}")


@app.command()
def split(
    study: StudyFile,
    folder: Folder,
    out: Annotated[Path, typer.Argument(help="A new folder.")],
    sites: Sites = SITES,
    alpha: Alpha = ALPHA,
) -> None:
    """Deal patients out to simulated hospitals, validation and test."""
    from fedmedi.config.study import Study
    from fedmedi.data.cohort import read_cohort
    from fedmedi.data.split import plan_split, write_split

    settings = Study.read(study)
    planned = plan_split(settings, read_cohort(settings, folder), sites, alpha)
    planned.cohort.report.log()
    write_split(planned, out)
    say_table((out / name, f"{len(rows):,} rows") for name, rows in planned.folders().items())
