"""`shunter crds`."""

import click


@click.command()
def command() -> None:
    """Print the CustomResourceDefinitions as YAML.

    Install or upgrade them with: shunter crds | kubectl apply -f -
    """
    from shunter.cli.manifests.writing import dump_yaml
    from shunter.controller.crds import all_crds

    click.echo(dump_yaml(all_crds()), nl=False)
