"""Print the command reference, docs/reference/commands.md, from hipship's command line."""

import inspect
import re
from collections.abc import Iterator

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from hipship.cli.main import make_app

Command = TyperCommand | TyperGroup
Parameter = TyperArgument | TyperOption

INTRODUCTION = """\
# Commands

<!-- Generated from the command line by `make generated`. Don't edit it. -->

This page lists every command with its arguments and flags, as `--help` does.
[The matrix](matrix.md#selecting-cells) explains the flags that select cells, and
[Output and exit status](output.md) has the JSON keys, the exit statuses and the form of
`--verbose` output.

`hipship --install-completion` sets up completion for bash, zsh or fish. It completes commands,
flags, architectures and formats, and the recipe's SDKs, features and tiers.
"""


def reference() -> str:
    """Return the page: a table of all commands, then a section for each."""
    root = typer.main.get_command(make_app())
    assert isinstance(root, TyperGroup)
    commands = dict(walk("hipship", root))
    overview = ["| command | purpose |", "|---|---|"]
    for name, command in commands.items():
        if not isinstance(command, TyperGroup):
            summary = paragraphs(command.help)[0]
            overview.append(row(f"[`{name}`](#{name.replace(' ', '-')})", summary))
    sections = [section(name, command) for name, command in commands.items()]
    return "\n\n".join([INTRODUCTION.rstrip(), "\n".join(overview), *sections])


def walk(name: str, command: Command) -> Iterator[tuple[str, Command]]:
    """Yield a command and all of its sub-commands, each with its full name."""
    yield name, command
    if isinstance(command, TyperGroup):
        for word, child in command.commands.items():
            assert isinstance(child, Command)
            if not child.hidden:
                yield from walk(f"{name} {word}", child)


def section(name: str, command: Command) -> str:
    """Return a command's heading, usage line, help text and table of parameters."""
    parameters = [
        parameter
        for parameter in command.params
        if isinstance(parameter, Parameter) and not parameter.hidden
    ]
    heading = "#" * max(2, len(name.split()))
    usage = [name]
    if any(isinstance(parameter, TyperOption) for parameter in parameters):
        usage.append("[FLAGS]")
    for parameter in parameters:
        if isinstance(parameter, TyperArgument):
            usage.append(label(parameter) if parameter.required else f"[{label(parameter)}]")
    if isinstance(command, TyperGroup):
        usage.append("COMMAND")

    parts = [f"{heading} {name}", f"```text\n{' '.join(usage)}\n```", *paragraphs(command.help)]
    if parameters:
        table = ["| argument or flag | default | meaning |", "|---|---|---|"]
        for parameter in parameters:
            meaning = " ".join(paragraphs(parameter.help))
            table.append(row(code(label(parameter)), default(parameter), meaning))
        parts.append("\n".join(table))
    return "\n\n".join(parts)


def label(parameter: Parameter) -> str:
    """Return a parameter as it is typed, such as `RECIPE` or `--jobs, -j N`."""
    value = parameter.metavar or (parameter.name or "").upper()
    if isinstance(parameter, TyperArgument):
        # Some metavars come with brackets or an ellipsis of their own.
        value = value.strip("[].…")
        return f"{value}..." if parameter.nargs == -1 else value
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {value}"


def default(parameter: Parameter) -> str:
    """Return the default as the table shows it. Computed defaults are in the help text."""
    if parameter.required:
        return "required"
    if parameter.default is None or parameter.default is False:
        return ""
    if parameter.default is True:
        return code(parameter.opts[0])
    return code(str(parameter.default))


def paragraphs(help_text: str | None) -> list[str]:
    """Return a help text's paragraphs as Markdown, each on one line."""
    result = []
    for paragraph in inspect.cleandoc(help_text or "").split("\n\n"):
        pieces = " ".join(paragraph.split()).split("`")
        # Every second piece is inside backquotes, where Markdown needs no escapes.
        pieces[::2] = [re.sub(r"--[a-z][a-z-]*|\S*[*<|]\S*", quote, text) for text in pieces[::2]]
        result.append("`".join(pieces))
    return result


def quote(match: re.Match[str]) -> str:
    return code(match[0])


def code(text: str) -> str:
    """Return text as inline code. Renderers disagree on a `|` between backquotes in a table."""
    return " or ".join(f"`{alternative}`" for alternative in text.split("|"))


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print(reference())
