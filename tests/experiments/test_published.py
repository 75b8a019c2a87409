"""The papers' tables are transcribed completely and correctly."""

import pytest

from cdfsl_core.errors import InputError
from cdfsl_core.methods import METHODS
from cdfsl_core.published import compute_published_average, load_published_table

TARGETS = ["CUB", "Cars", "Places", "Plantae"]
BENCHMARKS = ["miniImageNet", "tieredImageNet", "DomainNet"]
TABLES = {  # paper, table, shots -> row count, first row, last row
    ("me-d2n", 1, 1): (16, "MatchingNet", "ME-D2N"),
    ("me-d2n", 1, 5): (16, "MatchingNet", "ME-D2N"),
    ("me-d2n", 2, 5): (9, "St-Net", "ME-D2N"),
    ("me-d2n", 3, 5): (3, "M-base", "ME-D2N"),
    ("me-d2n", 4, 5): (7, "4 gated blocks", "STD + DSG paths"),
    ("dapn", 1, 1): (15, "ADDA", "DAPN"),
    ("dapn", 2, 5): (15, "ADDA", "DAPN"),
}


@pytest.mark.parametrize(
    ("table", "method", "shots", "expected"),
    [
        (1, "GNN", 1, 41.54),
        (1, "M-waveSAN", 1, 56.38),
        (1, "ME-D2N", 1, 56.96),
        (1, "St-Net", 5, 60.29),
        (1, "Meta-FDMixup", 5, 73.53),
        (1, "ME-D2N", 5, 76.42),
        (2, "Tt-Net", 5, 55.58),
        (2, "ME-D2N", 5, 84.30),
        (3, "ME", 5, 74.94),
        (4, "1 gated block", 5, 75.56),
        (4, "DSG path", 5, 71.88),
    ],
)
def test_averages_match_the_me_d2n_paper(table, method, shots, expected):
    average = compute_published_average("me-d2n", table, method, shots)
    assert average == pytest.approx(expected, abs=0.0051)


@pytest.mark.parametrize("table", TABLES, ids=str)
def test_table_has_all_rows_and_columns_in_published_order(table):
    rows = load_published_table(*table)
    assert (len(rows), list(rows)[0], list(rows)[-1]) == TABLES[table]
    for cells in rows.values():
        assert list(cells) == (TARGETS if table[0] == "me-d2n" else BENCHMARKS)


def test_a_cell_is_an_accuracy_and_its_interval():
    assert load_published_table("dapn", 1, shots=1)["DAPN"]["DomainNet"] == (36.96, 0.35)
    assert load_published_table("dapn", 2)["Baseline++"]["tieredImageNet"] == (34.29, 1.09)


def test_every_published_row_is_implemented():
    implemented = {entry.title for entry in METHODS.values()}
    published = {
        method for table in TABLES if table[1] != 4 for method in load_published_table(*table)
    }
    assert published - implemented == {"GNN"}  # it is St-Net


def test_a_missing_table_or_method_raises_input_error():
    with pytest.raises(InputError, match=r"no dapn Table 1 \(5-shot\).*dapn Table 1 \(1-shot\)"):
        load_published_table("dapn", 1)
    with pytest.raises(InputError, match="Did you mean 'ME-D2N'"):
        compute_published_average("me-d2n", 3, "ME-DN")
