"""Typer's commands, made to give their help and their usage errors in the user's language."""

import re
import sys
from collections.abc import Sequence
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from downslope.cli.common import refuse
from downslope.messages import LANGUAGES, Message, in_a_shell, speaking, unknown_name

_UsageError: Any = typer.BadParameter.__base__  # Typer does not export it


class _Worded:
    def get_help(self, ctx: Any) -> str:
        from downslope.cli.help import help_page

        return help_page(ctx)

    def parse_args(self, ctx: Any, args: list[str]) -> Any:
        try:
            return super().parse_args(ctx, args)  # type: ignore[misc]
        except _UsageError as error:
            _refuse_usage(ctx, _cause(ctx, error))


class Command(_Worded, TyperCommand):
    allow_extra_args = True  # so as to refuse them here

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        flags = [argument.partition("=")[0] for argument in args if re.match("--[a-z]", argument)]
        if extras := super().parse_args(ctx, args):
            # `minimize` takes an unknown flag for an argument.
            unknown = [flag for flag in flags if flag not in _flags(ctx)]
            _refuse_usage(ctx, _unknown_flag(ctx, unknown[0]) if unknown else Message("cli.extra", words=extras))
        return []


class Group(_Worded, TyperGroup):
    def main(self, args: Sequence[str] | None = None, *others: Any, **settings: Any) -> Any:
        # The language is needed before the parser has got as far as --lang.
        typed = " ".join(sys.argv[1:] if args is None else args)
        asked = re.findall(rf"(?<!\S)--lang[ =]({'|'.join(LANGUAGES)})\b", typed)
        with in_a_shell(), speaking(asked[-1] if asked else None):
            return super().main(args, *others, **settings)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] not in self.commands:
            hint = unknown_name(args[0], list(self.commands))
            _refuse_usage(ctx, Message("cli.no_command", name=args[0], hint=hint))
        return super().resolve_command(ctx, args)


def _refuse_usage(ctx: Any, cause: Message) -> None:
    refuse(Message("cli.see_help", cause=cause, command=ctx.command_path))


def _flags(ctx: Any) -> dict[str, Any]:
    return {name: each for each in ctx.command.get_params(ctx) for name in each.opts if name.startswith("--")}


def _unknown_flag(ctx: Any, flag: str) -> Message:
    return Message("cli.no_option", name=flag, hint=unknown_name(flag, list(_flags(ctx))))


def _cause(ctx: Any, error: Any) -> Message:
    if flag := getattr(error, "option_name", None):
        if flag not in _flags(ctx):
            return _unknown_flag(ctx, flag)
        return Message("cli.takes_no_value" if _flags(ctx)[flag].is_flag else "cli.needs_value", name=flag)
    parameter = error.param
    if parameter.required:
        return Message("cli.missing", name=parameter.metavar)
    if choices := getattr(parameter.type, "choices", None):
        return Message("cli.takes_choice", name=parameter.opts[0], choices=list(choices))
    return Message("cli.takes_number" if parameter.type.name == "float" else "cli.takes_whole", name=parameter.opts[0])
