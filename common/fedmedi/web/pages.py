"""Pages that stand alone. Every value is escaped, and a page can load nothing from elsewhere."""

import base64
import hashlib
from functools import cache
from importlib.resources import files

import jinja2
from markupsafe import Markup


def render(package: str, template: str, script: str = "", **values: object) -> str:
    """`template` and `script` are files in the package's `templates` folder."""
    style, code = _asset(__package__, "style.css"), _asset(package, script) if script else ""
    policy = f"default-src 'none'; base-uri 'none'; form-action 'none'; style-src {_allowed(style)}"
    policy += "; img-src data:" + (
        f"; connect-src 'self'; script-src {_allowed(code)}" if code else ""
    )
    page = _environment(package).get_template(template)
    return page.render(values, style=Markup(style), script=Markup(code), policy=policy)


def size_in_words(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def duration_in_words(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


@cache
def _environment(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(own) for own in (package, __package__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"size": size_in_words, "duration": duration_in_words}
    return environment


@cache
def _asset(package: str, name: str) -> str:
    return (files(package) / "templates" / name).read_text(encoding="utf-8")


def _allowed(content: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"
