"""`report.html`, and the same tables as CSV and LaTeX."""

import re
from pathlib import Path

from fedmedi.data.output import write_table
from fedmedi.files import write_atomically
from fedmedi.web.pages import render
from fedmedi_study.protocol.exhibits import (
    convergence_charts,
    general_exhibits,
    scope_exhibits,
    scopes_of,
)
from fedmedi_study.protocol.figures import RESAMPLES
from fedmedi_study.protocol.manifest import MANIFEST_FILE, Manifest
from fedmedi_study.protocol.material import SEARCH_CASES
from fedmedi_study.protocol.tables import Tables

REPORT_FILE, TABLES_FOLDER = "report.html", "tables"


def write_report(out: Path, manifest: Manifest, tables: Tables) -> None:
    folder = out / TABLES_FOLDER
    for name, table in tables.items():
        if len(table):
            write_table(table, folder / f"{name}.csv")
    by_scope, general = (
        {own: scope_exhibits(tables, own) for own in scopes_of(tables)},
        general_exhibits(tables),
    )
    files = {own.name: own for own in general.values()}
    for place, (scope, exhibits) in enumerate(by_scope.items(), 1):
        words = "-".join(re.findall(r"[A-Za-z0-9]+", " ".join(vars(scope).values())))[:80]
        files |= {f"{place}-{words}-{name}": own for name, own in exhibits.items()}
    for name, exhibit in files.items():
        if exhibit.rows:
            write_atomically(folder / f"{name}.tex", exhibit.latex().encode())
    page = render(
        __package__,
        "study.html",
        manifest=manifest,
        study=manifest.study,
        by_scope=by_scope,
        general=general,
        charts={
            task: list(convergence_charts(tables["convergence"], task))
            for task in manifest.study.tasks
        },
        resamples=RESAMPLES,
        search_cases=SEARCH_CASES,
    )
    write_atomically(out / MANIFEST_FILE, manifest.model_dump_json(indent=1).encode())
    write_atomically(out / REPORT_FILE, page.encode())
