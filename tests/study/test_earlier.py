import pytest

from labloop.core.errors import InputError
from labloop.core.space import Range
from labloop.study.data.rows import open_rows, read_values, rows_of
from labloop.tables.petab import read_petab
from tests.tables.samples import write

TIME = {"t": Range(0, 100)}


def read_rows(path, variables):
    return rows_of(open_rows(path, variables, {}), variables).found


@pytest.mark.parametrize("header", ["", "y\n", "Monday\n\nvalue\n"])
@pytest.mark.parametrize("first", ["n/a", "NaN", "inf", "#DIV/0!"])
def test_a_failed_first_value_is_not_taken_for_the_header(tmp_path, header, first):
    line = header.count("\n") + 1
    with pytest.raises(InputError, match=f"line {line}: column .* has '{first}'"):
        read_values(write(tmp_path, f"{header}{first}\n2.5\n3.5\n4.5\n"), TIME)


@pytest.mark.parametrize("first", ["about 1.5", "1.5x", "1..5"])
def test_a_mistyped_first_value_is_not_taken_for_the_header(tmp_path, first):
    with pytest.raises(InputError, match="could be a header or a mistyped value"):
        read_values(write(tmp_path, f"value\n{first}\n2.5\n3.5\n"), TIME)


@pytest.mark.parametrize("header", ["", "Well 1\n", "Day 3\nvalue\n", "value\n-\n", "value,\n"])
@pytest.mark.parametrize("end", ["\n", ",\n"])
def test_a_column_of_values_is_read_whole(tmp_path, header, end):
    path = write(tmp_path, header + "".join(f"{value}{end}" for value in (1.5, 2.5, 3.5)))
    assert read_values(path, TIME).tolist() == [1.5, 2.5, 3.5]


def test_a_separator_at_the_end_of_each_line_adds_no_column(tmp_path):
    rows = read_rows(write(tmp_path, "t,y,\n0,1.5,\n2,3.5,\n"), TIME)
    assert [(each.setting["t"], *each.values) for _, each in rows] == [(0, 1.5), (2, 3.5)]


def test_one_column_does_not_serve_two_variables(tmp_path):
    variables = TIME | {"T": Range(270, 370)}
    with pytest.raises(InputError, match="t and T each need a column"):
        read_rows(write(tmp_path, "t,value\n0,1.5\n"), variables)
    [(_, found)] = read_rows(write(tmp_path, "T,t,value\n300,0,1.5\n"), variables)
    assert found.setting == {"t": 0, "T": 300}


def test_a_petab_sd_is_a_number_a_parameter_or_refused(tmp_path):
    def table(*cells):
        lines = (f"y\t1\t2.5\t{cell}\n" for cell in cells)
        return write(
            tmp_path, "".join(["observableId\ttime\tmeasurement\tnoiseParameters\n", *lines])
        )

    rows = read_petab(table("0.5", "sd_y", "", "a;b"))
    assert [row.sd for row in rows] == [0.5, None, None, None]
    for cell in ("#DIV/0!", "0.5 V"):
        with pytest.raises(InputError, match="line 3: noiseParameters has"):
            read_petab(table("0.5", cell))
