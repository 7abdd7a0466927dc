"""Closing rows that summarise a table are skipped, and rows that only look like them are kept."""

import pytest
from tables.reading import read

PEOPLE = "name,x,y\nAnn,1,2.2\nBob,2,3.9\nCy,3,6.3\nDee,4,7.7\nEd,10,10.1\n"


@pytest.mark.parametrize(
    "footer",
    [
        *("Average,4,6.04", "Mean:,4.0,6.0", "平均,4,6.04", "Median,3,6.3", "Max,10,10.1", "MIN,1,2.2", "Count,5,5"),
        *("StDev,3.54,3.1", "Std. Dev.,,3.11", ",Average,6", "Grand Total,20,30.2\nAverage,4,6.04"),
        *("Total,20,30.2\nGrand Total,20,30.2", "\nMin,1,2.2\nMax,10,10.1\n,,\nAverage,4,6.04\nSource: a survey"),
        "Average,5,7\nStDev,1,1",
    ],
)
def test_summaries_are_skipped_and_named(write, footer):
    result = read(write(PEOPLE + footer))
    assert (result.columns["y"], result.table.rows_dropped) == ([2.2, 3.9, 6.3, 7.7, 10.1], 0)
    assert all(f"'{line.strip(',')}'" in result.notes for line in footer.split("\n") if line.strip(","))


@pytest.mark.parametrize("row", ["Max,3,5", "Max,10,5", "Max,12,15", "Min,3,5", "SD,7,9", "Average,9,1"])
@pytest.mark.parametrize("footer", ["", "Total,23,35.2\n"])
def test_a_last_row_that_is_no_summary_is_kept(write, row, footer):
    result = read(write(f"{PEOPLE}{row}\n{footer}"))
    assert result.table.rows_used == 6
    assert ("labelled 'Average'" in result.notes) == row.startswith("Average")


def test_a_level_that_other_rows_share_is_kept(write):
    assert read(write(PEOPLE.replace("Bob", "Average") + "Average,4,6.04\n")).table.rows_used == 6
    assert read(write(PEOPLE.replace("Bob", "Max Roe") + "Max,10,10.1\n")).table.rows_used == 5


@pytest.mark.parametrize(("row", "used"), [("Average;449,5;3", 900), ("Max;899;6", 900), ("Max;5;2", 901)])
def test_the_end_of_a_long_file(write, either_way, row, used):
    body = "".join(f"n{i};{i},0;{i % 7}\n" for i in range(900))
    assert read(write(f"name;x;y\n{body}{row}\n")).table.rows_used == used
