"""How a command's `--help` is laid out."""

from typing import Any

from typer.core import TyperCommand


class Command(TyperCommand):
    """Lists options under their `rich_help_panel`, without the time that Rich takes to load."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [each for each in self.params if _is_argument(each) and _record(each, ctx)]
        return [*(str(each.metavar) for each in arguments), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for each in self.get_params(ctx):
            if record := _record(each, ctx):
                panel = getattr(each, "rich_help_panel", None) or "Options"
                sections.setdefault("Arguments" if _is_argument(each) else panel, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records, col_max=24)


def _is_argument(parameter: Any) -> bool:
    return parameter.param_type_name == "argument"


def _record(parameter: Any, ctx: Any) -> tuple[str, str] | None:
    """Return the name and the text, which gives any default and limit in words."""
    if not (record := parameter.get_help_record(ctx)):
        return None
    return parameter.metavar if _is_argument(parameter) else record[0], parameter.help
