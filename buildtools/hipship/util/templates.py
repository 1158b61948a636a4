"""Renders the Jinja2 templates that packages keep in their `templates` directory."""

import html
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jinja2 import Environment


def render_template(package: str, name: str, /, **values: object) -> str:
    """Render the file `templates/NAME` of a package, usually the caller's `__package__`.

    Values are HTML-escaped if the name ends in .html, and an undefined one is an error.
    A line that holds only a block tag leaves no trace, and the final newline is kept.
    """
    return _environment(package, name.endswith(".html")).get_template(name).render(values)


@cache
def _environment(package: str, is_html: bool) -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined  # Slow to import.
    from markupsafe import Markup

    def escape(value: object) -> Markup:
        """Escape as `html.escape` does, not as Jinja2 does, so published pages don't change."""
        return value if isinstance(value, Markup) else Markup(html.escape(str(value)))

    return Environment(
        loader=PackageLoader(package),
        autoescape=is_html,
        finalize=escape if is_html else None,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
