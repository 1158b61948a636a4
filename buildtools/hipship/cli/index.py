from pathlib import Path
from typing import Annotated

import typer

from hipship.cli import options, output


def command(
    places: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[DIR]...",
            parser=options.path,
            help="Folders with wheels and sdists, or such files. Default: dist.",
        ),
    ] = None,
    site: Annotated[
        Path,
        typer.Option("--output", metavar="DIR", parser=options.path, help="The site's folder."),
    ] = Path("site"),
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="Where the site is served. It is remembered."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Add wheels to a static site with a package index for each ROCm version."""
    from hipship.publish.site import publish_to  # Slow to import.

    published = publish_to(site, places or [options.DEFAULT_OUTPUT], url)
    directory, added = site.resolve(), {entry.path for entry in published.added}
    address = published.ledger.url or f"{directory.as_uri()}/"
    indexes = {
        name: (
            [entry for entry in published.ledger.files if entry.index == name],
            [offer.command(address) for offer in published.offers if offer.first.index == name],
        )
        for name in dict.fromkeys(entry.index for entry in published.ledger.files)
    }
    if as_json:
        listed = [
            {
                "name": name,
                "path": str(directory / name),
                "url": f"{address}{name}/",
                "commands": commands,
                "files": [
                    {"path": str(directory / f.path), "sha256": f.sha256, "added": f.path in added}
                    for f in files
                ],
            }
            for name, (files, commands) in indexes.items()
        ]
        page = str(directory / "index.html")
        output.print_json({"site": str(directory), "front_page": page, "indexes": listed})
        return
    rows = [
        [name, str(len(files)), str(sum(f.path in added for f in files)), "\n".join(commands)]
        for name, (files, commands) in indexes.items()
    ]
    output.print_table(["index", "files", "new", "install"], [rows])
    print(output.as_text(f"\nfront page: {site / 'index.html'}"))
