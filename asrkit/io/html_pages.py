"""Filling in the templates of pages that stand alone."""

import base64


def render_page(package: str, template: str, **values: object) -> str:
    """Render a file of the package's `templates` folder. Text is escaped, and the filter `base64` embeds bytes."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return environment.get_template(template).render(values)
