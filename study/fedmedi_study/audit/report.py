"""`audit.json`, `audit.html` and, apart from both, the pictures, which show real patients."""

from pathlib import Path

import numpy as np

from fedmedi.attacks.success import Success
from fedmedi.files import write_atomically
from fedmedi.web.charts import Chart
from fedmedi.web.pages import render
from fedmedi_server.run_folder import AUDIT_FILE, AUDIT_PAGE
from fedmedi_study.audit import verdict
from fedmedi_study.audit.findings import Audit, Target

PICTURES_PAGE = "audit-pictures.html"


def write_audit(audit: Audit, out: Path) -> None:
    by_task: dict[str, list[tuple[Target, Success]]] = {}
    for target, found in audit.membership.items():
        for own in found:
            by_task.setdefault(own.task, []).append((target, own))
    pictured = [own for own in audit.inversion if own.pictures]
    (out / PICTURES_PAGE).unlink(missing_ok=True)
    if pictured:
        from fedmedi_client.pages.retina import data_uri

        rows = [
            (own, [data_uri((255 * each).astype(np.uint8)) for each in own.pictures])
            for own in pictured
        ]
        page = render(__package__, "pictures.html", audit=audit, rows=rows)
        write_atomically(out / PICTURES_PAGE, page.encode(), mode=0o600)
    page = render(
        __package__,
        "audit.html",
        audit=audit,
        by_task=by_task,
        charts={task: _roc(found) for task, found in by_task.items()},
        pictures=PICTURES_PAGE if pictured else "",
        rules=verdict,
    )
    write_atomically(out / AUDIT_PAGE, page.encode(), mode=0o644)
    write_atomically(out / AUDIT_FILE, audit.model_dump_json(indent=1).encode(), mode=0o644)


def _roc(found: list[tuple[Target, Success]]) -> Chart:
    lines = {
        f"{target}, {'RMIA' if own.attack == 'reference' else own.attack}": own.roc
        for target, own in found
        if target != "control"
    }
    labels = ("False positive rate", "True positive rate")
    return Chart("ROC on logarithmic axes", *labels, lines, diagonal=True, logarithmic=True)
