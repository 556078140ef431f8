"""Fill a page that extends page.html.jinja: one file, with no script and nothing to fetch."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lungfusion import __version__

TEMPLATES = Environment(loader=PackageLoader("lungfusion", ""), autoescape=True, undefined=StrictUndefined)


def fill_page(template: str, **values: Any) -> str:
    return TEMPLATES.get_template(template).render(values, version=__version__)
