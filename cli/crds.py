"""`shunter crds`."""

import click


@click.command()
def command() -> None:
    """Print the CustomResourceDefinitions as YAML.

    Install or upgrade them with: shunter crds | kubectl apply -f -
    """
    import yaml

    from shunter.controller.crds import all_crds

    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    click.echo(yaml.dump_all(all_crds(), Dumper=dumper, sort_keys=False, explicit_start=True, width=120), nl=False)
