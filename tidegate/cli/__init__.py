"""The `tidegate` command. `index.py` lists its subcommands."""

from difflib import get_close_matches
from importlib import import_module
from typing import Any

import click

from tidegate.cli.index import COMMANDS, SECTIONS
from tidegate.cli.terminal import printable
from tidegate.schemas.errors import TidegateError

INTERRUPTED = 130


class Tidegate(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if (entry := COMMANDS.get(cmd_name)) is None:
            if ctx.resilient_parsing:
                return None
            alike = get_close_matches(cmd_name, COMMANDS, 1)
            ctx.fail(f"No such command {cmd_name!r}." + "".join(f" Try {n!r}." for n in alike))
        module = import_module(f"{__name__}.{entry.module}")
        command = next(
            each
            for each in vars(module).values()
            if isinstance(each, click.Command) and each.name == cmd_name
        )
        _give_variables(command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, entries in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(n.ljust(width), e.summary) for n, e in entries.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (TidegateError, TimeoutError) as error:
            raise click.ClickException(printable(str(error), lines=True)) from None
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)


def _give_variables(command: click.Command) -> None:
    """`--state-dir` can also be set as TIDEGATE_STATE_DIR, and so on for every flag."""
    for option in command.params:
        if isinstance(option, click.Option) and option.envvar is None:
            flag = max(option.opts, key=len)
            option.envvar = "TIDEGATE_" + flag.lstrip("-").replace("-", "_").upper()
    if isinstance(command, click.Group):
        for each in command.commands.values():
            _give_variables(each)


@click.group(
    "tidegate",
    cls=Tidegate,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="tidegate", message="tidegate %(version)s")
def tidegate() -> None:
    """Flow control and durable workflows, with Kafka as the only server.

    APP is module:attribute or file.py. Each flag can also be set as a variable:
    --state-dir is TIDEGATE_STATE_DIR.
    """


def main() -> None:
    tidegate(prog_name="tidegate")
