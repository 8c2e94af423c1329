"""PEtab measurement tables, which hold one value a row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from labloop.core.errors import InputError
from labloop.core.stored import strict
from labloop.tables.cells import MISSING
from labloop.tables.reader import MAX_LINES, FilePath, Table, read_table

# Columns that change what a row's value means, and the entry in each that changes nothing.
_QUALIFIERS = {
    "observableParameters": "",
    "preequilibrationConditionId": "",
    "observableTransformation": "lin",
    "noiseDistribution": "normal",
    "measurementType": "",
}
_REMEDY = (
    "To import the whole problem, run labloop init PROBLEM.yaml DIR. If the study already "
    "describes this, empty those cells."
)


@dataclass(frozen=True)
class PetabRow:
    """`where` names the file and line. `condition` is empty if the table states none.

    `cells` holds the row's filled cells, by the names of the columns that are not otherwise here.
    """

    where: str
    observable: str
    condition: str
    time: float
    value: float
    sd: float | None
    cells: Mapping[str, str]


def read_petab(path: FilePath, max_rows: int = MAX_LINES) -> list[PetabRow]:
    table = read_table(path, require=("observableId", "time", "measurement"), max_rows=max_rows)
    observables = table.texts("observableId")
    if "" in observables and strict():
        raise InputError(
            f"{table.where(observables.index(''))}: observableId is empty. Fill it in."
        )
    condition, noise = table.find("simulationConditionId"), table.find("noiseParameters")
    times, values = table.numbers("time").tolist(), table.numbers("measurement").tolist()
    names = (*_QUALIFIERS, "noiseParameters", "experimentId") if strict() else ()
    others = {name: table.texts(name) for name in names if table.find(name) is not None}
    return [
        PetabRow(
            where=table.where(row),
            observable=observables[row],
            condition="" if condition is None else table.rows[row][condition],
            time=times[row],
            value=values[row],
            sd=None if noise is None else _sd(table, row, noise),
            cells={k: v[row] for k, v in others.items() if v[row].casefold() not in MISSING},
        )
        for row in range(len(table))
    ]


def require_plain(rows: Sequence[PetabRow], *, with_noise: bool) -> None:
    """Refuse rows that say more than an observable's value at a time, and perhaps its sd."""
    noises: dict[str, str] = {}
    for row in rows:
        unread = [k for k, plain in _QUALIFIERS.items() if row.cells.get(k, plain) != plain]
        # PEtab 2 tells conditions apart by this column.
        if not row.condition and row.cells.get("experimentId") != rows[0].cells.get("experimentId"):
            unread.append("experimentId")
        # The hypothesis has one noise for an observable, and that takes no numbers from a row.
        if with_noise and row.sd is None and (noise := row.cells.get("noiseParameters")):
            are_names = all(part.strip().isidentifier() for part in noise.split(";"))
            if not are_names or noises.setdefault(row.observable, noise) != noise:
                unread.append("noiseParameters")
        if unread:
            found = " and ".join(f"{name} = {row.cells.get(name, '')[:40]!r}" for name in unread)
            raise InputError(
                f"{row.where}: {found} cannot be applied from this table alone. {_REMEDY}"
            )


def _sd(table: Table, row: int, column: int) -> float | None:
    sd, cell = table.number(row, column), table.rows[row][column]
    # A name or a list stands for parameters, which the hypothesis's noise supplies.
    is_named = cell.isidentifier() or ";" in cell
    if sd is None and not is_named and cell.casefold() not in MISSING and strict():
        raise InputError(
            f"{table.where(row)}: noiseParameters has {cell[:40]!r}, which is neither a number "
            "nor a parameter's name. Correct the cell, or empty it."
        )
    return sd
