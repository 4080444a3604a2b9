from datetime import date
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from definitions import statement
from definitions.statement import StatementError, read_statement
from definitions.trades import Trade

HEADER = "order_id,trade_date,currency,amount,euros"
CLEAN = f"{HEADER}\n007,2015-01-15,GBP,120000.00,156412.93\n"
TRADE = Trade(
    order_id="007",
    trade_date=date(2015, 1, 15),
    currency="GBP",
    amount=Decimal("120000.00"),
    euros=Decimal("156412.93"),
)
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def read(tmp_path):
    def read(content):
        file = tmp_path / "statement.csv"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_statement(file)

    return read


SAME = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": CLEAN.replace("156412.93", '"156412,93"'),
    "German thousands": SEMICOLONS.replace("156412.93", "156.412,93"),
    "English thousands": CLEAN.replace("156412.93", '"156,412.93"'),
    "Swiss thousands": CLEAN.replace("156412.93", "156'412.93"),
    "French thousands": SEMICOLONS.replace("156412.93", "156\u202f412,93"),
    "no cents": CLEAN.replace("120000.00", "120000"),
    "padded amount": CLEAN.replace("120000.00", "000120000.0000"),
    "byte-order mark": "\ufeff" + CLEAN,
    "title lines": 'Confirmations; "daily, final\nsep=,\n\n' + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "dotted date": CLEAN.replace("2015-01-15", "15.01.2015"),
    "American date": CLEAN.replace("2015-01-15", "01/15/2015"),
    "remark of two lines": f'remark,{HEADER}\n"spot, as agreed\nby phone",{CLEAN.splitlines()[1]}',
    "address": CLEAN.replace("euros", "euros,to").replace(".93", '.93,"A, B, C,\n1, Zug, CH"'),
    "inch mark": CLEAN.replace("euros", "euros,remark").replace(".93", '.93,a 5" disk'),
    "spaces": CLEAN.replace(",", " , "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "other columns": "Euros,Note,Amount,Currency,Trade date,Order ID\n"
    "156412.93,spot,120000,gbp,2015-01-15,007",
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_bank_export_gives_the_clean_result(read, content):
    assert read(content) == [TRADE]


REFUSED = [
    (CLEAN.replace("120000.00", "120.000"), "line 2: '120.000' could be thousands or decimals"),
    (SEMICOLONS.replace("120000.00", "120,000"), "could be thousands or decimals"),
    (SEMICOLONS.replace("120000.00", "012,500"), "could be thousands or decimals"),
    (CLEAN.replace("156412.93", "156412,93"), "line 2: its cells do not fit"),
    (CLEAN.replace("euros", "euros,").replace(".93", ",93"), "line 2: its cells do not fit"),
    (CLEAN.replace("156412.93", "156412.934"), "whole cents"),
    (CLEAN.replace("156412.93", "156.412.93"), "whole cents"),
    (CLEAN.replace("156412.93", "-156412.93"), "unsigned"),
    (CLEAN.replace("156412.93", "1.56E+05"), "'1.56E\\+05' is not"),
    (CLEAN.replace("156412.93", "NaN"), "'NaN' is not"),
    (CLEAN.replace("156412.93", ""), "line 2: it has no euros"),
    (CLEAN.replace("2015-01-15", "02/01/2015"), "ambiguous: it could be 2015-01-02 or 2015-02-01"),
    (CLEAN.replace("2015-01-15", "02/01/2015 10:30"), "is ambiguous"),
    (CLEAN.replace("2015-01-15", "150122"), "could be 2015-01-22 or 2022-01-15"),
    (CLEAN.replace("2015-01-15", "22/01/15"), "could be 2015-01-22 or 2022-01-15"),
    (CLEAN.replace("2015-01-15", "2015111"), "is not a date"),
    (CLEAN.replace("2015-01-15", "2015-01-15 or 16"), "is not a date"),
    (CLEAN.replace("2015-01-15", "42019"), "is not a date"),
    (CLEAN + CLEAN.splitlines()[1], "line 3: order '007' is confirmed twice"),
    ("Title\n" + CLEAN + "Total,,,1,1", "line 4: it has no trade_date"),
    (CLEAN.replace("euros", "euros,euros"), "no line names each of the columns"),
    ("", "no line names each of the columns"),
    (CLEAN.encode("utf-16"), "not UTF-8"),
]


@pytest.mark.parametrize(("content", "cause"), REFUSED)
def test_a_doubtful_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(StatementError, match=f"statement.csv: .*{cause}"):
        read(content)


def test_an_oversized_file_is_refused(read, monkeypatch):
    monkeypatch.setattr(statement, "MAX_BYTES", 10)
    with pytest.raises(StatementError, match="larger than 10 bytes"):
        read(CLEAN)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    cents=st.integers(0, 10**13),
    marks=st.sampled_from([",.", ".,", " ,", "'.", ("", "."), ("", ",")]),
    places=st.sampled_from([0, 2, 3, 4]),
    delimiter=st.sampled_from(",;"),
)
def test_no_spelling_gives_a_different_amount(read, cents, marks, places, delimiter):
    euros = Decimal(cents) / 100 if places else Decimal(cents // 100)
    spelled = f"{euros:,.{places}f}".translate({ord(","): marks[0], ord("."): marks[1]})
    try:
        (trade,) = read(CLEAN.replace(",", delimiter).replace("156412.93", spelled))
    except StatementError:
        assert places != 2 or delimiter in spelled
    else:
        assert trade.euros == euros


@pytest.mark.parametrize(
    "spelled",
    [
        *("2015-01-27T23:59:59.123-05:00", "2015-01-27 00:10:00 UTC", "2015-01-27T08:00Z"),
        *("27.01.2015, 9:30", "1/27/2015 11:26 PM", "27-01-2015", "January 27, 2015"),
        *("20150127", "27012015", "20150127112649", "20150127T112649Z"),
        *("20150127-11:26:49.120", "27/Jan/2015", "Jan 27 2015 11:26AM"),
        *("27.01.15", "27.1.15 09:30", "01/27/15", "27-Jan-15", "27JAN15"),
    ],
)
def test_the_dates_that_banks_export_are_read(read, spelled):
    (trade,) = read(SEMICOLONS.replace("2015-01-15", spelled))
    assert trade.trade_date == date(2015, 1, 27)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    day=st.dates(date(1999, 1, 1), date(2060, 1, 1)),
    order=st.sampled_from(["dmy", "mdy", "ymd", "dmY", "mdY", "Ymd"]),
    mark=st.sampled_from(["/", "-", ""]),
)
def test_no_spelling_gives_a_different_date(read, day, order, mark):
    try:
        (trade,) = read(CLEAN.replace("2015-01-15", f"{day:{mark.join('%' + x for x in order)}}"))
    except StatementError as error:
        assert "is ambiguous" in str(error) and str(day) in str(error)
    else:
        assert trade.trade_date == day


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    remarks=st.lists(st.sampled_from(["spot", '"rush', 'a 5"', '"', '"a"b']), min_size=2),
    row=st.sampled_from(["{1},{0}", "{0},{1}"]),
)
def test_no_stray_quote_drops_a_trade(read, remarks, row):
    lines = [row.format(f"{n},2015-01-15,USD,1,1", remark) for n, remark in enumerate(remarks)]
    try:
        trades = read("\n".join([row.format(HEADER, "remark"), *lines]))
    except StatementError as error:
        assert "line" in str(error) and any(remark.startswith('"') for remark in remarks)
    else:
        assert len(trades) == len(remarks)


def test_an_open_quote_is_named_at_its_own_line_in_a_long_file(read):
    later = "".join(f"{n},2015-01-15,USD,1,1\n" for n in range(10_000))
    with pytest.raises(StatementError, match="line 3: a quote opens here"):
        read(f'{CLEAN}"{later}')
