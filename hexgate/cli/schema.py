"""`hexgate schema`."""

import click

from hexgate.analysis.cases import cases_schema
from hexgate.cli.output import json_option, print_json
from hexgate.policy.load.file_format import json_schema


@click.command("schema", epilog="Example: hexgate schema > hexgate.schema.json")
@click.option("--tests", is_flag=True, help="Print the format of test files.")
@json_option
def command(tests: bool, as_json: bool) -> None:
    """Print the policy format as JSON Schema, for editors."""
    print_json(cases_schema() if tests else json_schema())
