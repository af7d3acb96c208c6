"""`fedmedi augment` and `fedmedi study`."""

from pathlib import Path
from typing import Annotated

import typer

from fedmedi_cli.arguments import ALPHA, SITES, Alpha, Folder, Sites, StudyFile, TaskName
from fedmedi_cli.terminal import say, say_table


def augment(
    study: StudyFile,
    folder: Folder,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
    task: TaskName = None,
) -> None:
    """Generate rows for the rarer classes with TabDDPM, and report their quality."""
    from fedmedi.augmentation.report import REPORT_FILE
    from fedmedi_study.augment import augment as run_augment

    for quality in run_augment(study, folder, out, task):
        say(f"{quality}.")
    say(f"Report: {out / REPORT_FILE}")


def study(
    study: StudyFile,
    folder: Folder,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or a study to resume.")],
    external: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Another cohort, only to be scored.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="Runs of each model.")] = 5,
    trials: Annotated[
        int, typer.Option(min=1, max=100, help="Settings that a baseline tries.")
    ] = 8,
    sites: Sites = SITES,
    alpha: Alpha = ALPHA,
    jobs: Annotated[
        int | None, typer.Option(min=1, max=256, help="At once; else one a core, up to 8.")
    ] = None,
) -> None:
    """Compare the federation with baselines and ablations, over several seeds."""
    from fedmedi_study.protocol.exhibits import scope_exhibits, scopes_of
    from fedmedi_study.protocol.manifest import Options
    from fedmedi_study.protocol.report import REPORT_FILE
    from fedmedi_study.protocol.run import run_study

    options = Options(sites=sites, alpha=alpha, seeds=seeds, trials=trials)
    manifest, tables = run_study(study, folder, out, options, external, jobs)
    for scope in scopes_of(tables):
        say(f"\n{scope} (mean ± SD, and 95% interval)")
        rows = scope_exhibits(tables, scope)["metrics"].rows
        say_table(
            list(own.values())[:3] for own in [dict(zip(rows[0], rows[0], strict=True)), *rows]
        )
    if manifest.study.simulated:
        say("\nSIMULATED DATA: these figures say nothing about accuracy on real patients.")
    say(f"\nReport: {out / REPORT_FILE}")
