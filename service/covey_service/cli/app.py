"""The command tree."""

from typing import Annotated

import typer

import covey
from covey_service.cli import serve, terminal
from covey_service.cli.commands import (
    evaluate,
    explain,
    fit,
    jobs,
    models,
    predict,
    refit,
    search,
    select_k,
    versions,
)

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("search")(search.run_search)
app.command("fit")(fit.run_fit)
app.command("refit")(refit.run_refit)
app.command("predict")(predict.run_predict)
app.command("evaluate")(evaluate.run_evaluate)
app.command("select-k")(select_k.run_select_k)
app.command("serve", context_settings=serve.CONTEXT_SETTINGS)(serve.run_serve)
models.app.command("versions")(versions.list_versions)
models.app.command("set-alias")(versions.set_alias)
models.app.command("rename-clusters")(versions.rename_clusters)
models.app.command("rules")(explain.get_rules)
models.app.command("sql")(explain.export_sql)
models.app.command("report")(explain.save_report)
app.add_typer(models.app, name="models")
app.add_typer(jobs.app, name="jobs")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        terminal.write_stdout(f"covey {covey.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Fast exact clustering and subspace search."""
