"""Finds a command, loads only that one, and turns errors into exit status 2."""

import importlib
from typing import Any

import click

from hexgate.cli.output import COULD_NOT_RUN, lines
from hexgate.runtime import HexgateError

# Summaries stand here so that `--help` imports no command.
_COMMANDS = {
    "init": "Write a first policy, and its tests, from an agent's tools.",
    "check": "Find faults in a policy, and against an agent's tools.",
    "test": "Run the cases kept beside a policy.",
    "explain": "Show how one call is decided.",
    "matrix": "Print roles against tools.",
    "diff": "Prove what a policy change opens or closes.",
    "learn": "Draft a policy from the audit log.",
    "replay": "Show which recorded calls a new policy would change.",
    "schema": "Print the policy format as JSON Schema.",
    "audit": "Read, export and verify the signed log.",
    "approvals": "List and answer held calls.",
    "ban": "Stop a user, an agent or a tool at once.",
    "unban": "Lift a ban.",
    "bans": "List the bans in force.",
    "report": "Show integrity scores and findings.",
    "identity": "Manage the agent's identity and attestations.",
    "serve": "Run the console and the policy API.",
    "keys": "Manage tokens for the server.",
}


class _Shell(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"hexgate.cli.{cmd_name}").command if cmd_name in _COMMANDS else None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from hexgate.policy.faults import quoted, suggest

            ctx.fail(lines(f"there is no command {quoted(args[0])}; {suggest(args[0], _COMMANDS)}"))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (HexgateError, OSError) as error:
            click.echo(lines(f"error: {error}"), err=True)
            ctx.exit(COULD_NOT_RUN)


@click.group(
    cls=_Shell,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Example: hexgate check policies/devops_agent.yaml",
)
@click.version_option(package_name="hexgate-adk")
def main() -> None:
    """Write, test and operate policies for Google ADK agents.

    Exit status: 0 is fine, 1 means findings, and 2 that the command could not run.
    """
