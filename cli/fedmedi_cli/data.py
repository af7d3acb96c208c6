"""`fedmedi init` and `fedmedi data`."""

from pathlib import Path
from typing import Annotated

import typer

from fedmedi.errors import listing
from fedmedi_cli.arguments import ALPHA, SITES, Alpha, AsJson, Folder, Sites, StudyFile
from fedmedi_cli.terminal import say, say_table

app = typer.Typer(help="Check, import and split site folders.", no_args_is_help=True)


def init(
    folder: Folder,
    label: Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")],
) -> None:
    """Print a draft study file for a site folder."""
    from fedmedi.data.draft import draft_study

    say(draft_study(folder, label).rstrip())


@app.command()
def check(study: StudyFile, folder: Folder, as_json: AsJson = False) -> None:
    """Show what was read, what was left out and why, and what is missing."""
    from fedmedi.config.study import Study
    from fedmedi.data.cohort import read_cohort

    report = read_cohort(Study.read(study), folder).report
    if as_json:
        say(report.model_dump_json(indent=1))
        return
    say(f"{report.file}: {report.rows:,} rows of {report.patients:,} patients\n\nTasks")
    say_table(
        (
            task,
            f"{labels.labelled:,} labelled, {labels.unlabelled:,} not",
            listing(f"{name}: {count:,}" for name, count in labels.classes.items()),
        )
        for task, labels in report.tasks.items()
    )
    say("\nMissing values")
    say_table((name, f"{n:,}", f"{n / report.rows:.1%}") for name, n in report.missing.items())
    for title, entries in (("Converted", report.converted), ("Left out", report.dropped)):
        say(f"\n{title}" if entries else f"\n{title}: nothing")
        say_table(entries.items())
    say(f"\nColumns not in the study: {listing(report.unused_columns, 100) or 'none'}")


@app.command("import")
def import_(
    name: Annotated[str, typer.Argument(help="pima, brfss, nhanes or diabetes130.")],
    source: Annotated[Path, typer.Argument(help="The publisher's file, or a folder of them.")],
    folder: Annotated[Path, typer.Argument(help="A new folder.")],
) -> None:
    """Turn a public dataset's own files into a site folder with a study.toml."""
    from fedmedi.importers import import_dataset

    imported = import_dataset(name, source, folder)
    say(f"Wrote {len(imported.patients):,} rows and study.toml to {folder}\n\n{imported.credit}")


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
    write_split(settings, planned, out)
    say_table((out / name, f"{len(rows):,} rows") for name, rows in planned.folders().items())
