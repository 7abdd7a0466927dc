"""The page that --help prints, worded from `wording/cli.toml`."""

from textwrap import indent
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from downslope.messages import Message, is_worded

_WIDTH = 100


def help_page(ctx: Any) -> str:
    command = ctx.command
    name = command.name if ctx.parent else "downslope"
    subcommands = getattr(command, "commands", {})
    sections = {"commands": {each: str(Message(f"cli.about_{each}")) for each in subcommands}}
    usage = [ctx.command_path, "COMMAND"] if subcommands else [ctx.command_path]
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            usage.append(parameter.metavar)
            section, typed = "arguments", parameter.metavar
        else:
            section = parameter.rich_help_panel or "output"
            typed = f"{parameter.opts[0]} {parameter.metavar or ''}"
        sections.setdefault(section, {})[typed] = _explained(name, parameter)

    console = Console(markup=False, highlight=False, emoji=False)
    console.width = min(console.width, _WIDTH)
    with console.capture() as page:
        console.print(str(Message("cli.usage", words=" ".join(usage))), style="bold")
        console.print(f"\n{Message(f'cli.about_{name}')}\n")
        console.print(indent(str(Message(f"cli.examples_{name}")), "  "), soft_wrap=True)
        margin = max(len(typed) for rows in sections.values() for typed in rows)
        for section, rows in sections.items():
            if rows:
                console.print(f"\n{Message(f'cli.section_{section}')}", style="bold")
                console.print(_listed(rows, margin))
    return "\n".join(line.rstrip() for line in page.get().splitlines())


def _explained(command: str, parameter: Any) -> str:
    """A command's own words for an option come before those that all commands share."""
    own = f"cli.{command}_{parameter.name}"
    return str(Message(own if is_worded(own) else f"cli.option_{parameter.name}"))


def _listed(rows: dict[str, str], margin: int) -> Padding:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="cyan", min_width=margin, no_wrap=True)
    table.add_column(overflow="fold")
    for row in rows.items():
        table.add_row(*row)
    return Padding.indent(table, 2)
