"""`doctor`."""

from dataclasses import asdict

import typer

from graphcoder.cli.flags import (
    BaseUrl,
    Config,
    Format,
    Model,
    OutputDir,
    OutputFormat,
    Provider,
    Verbose,
    folder,
)
from graphcoder.cli.output import print_json, say
from graphcoder.config.options import Options


def doctor(
    model: Model = None,
    provider: Provider = None,
    base_url: BaseUrl = None,
    config: Config = None,
    output_dir: OutputDir = None,
    output_format: Format = OutputFormat.TEXT,
    verbose: Verbose = False,
) -> None:
    """Check the settings, keys, providers, programs and storage. It sends no paid request."""
    from graphcoder.cli.diagnosis import diagnose

    options = Options(model=model, provider=provider, base_url=base_url, config=config)
    findings = diagnose(folder(output_dir), options)
    if output_format == OutputFormat.TEXT:
        for finding in findings:
            say(f"{finding.state:<7} {finding.subject:<9} {finding.text}")
            if finding.remedy:
                say(f"{'':<17} {finding.remedy}")
    else:
        print_json([*map(asdict, findings)])
    if any(finding.state == "broken" for finding in findings):
        raise typer.Exit(1)
