"""The tables of the IO manager benchmark. Seeded, and built as Arrow to favour no library."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

FIRST_DAY = np.datetime64("2015-01-01")


def market(rows: int) -> pa.Table:
    """Trades: a time, a symbol, quoted prices, a size and a computed return."""
    rng = np.random.default_rng(0)
    symbols = rng.integers(0, 500, rows)
    price = (20 + symbols + np.cumsum(rng.normal(0, 0.002, rows))).round(2)
    return pa.table(
        {
            "traded": FIRST_DAY + np.cumsum(rng.integers(1, 10**6, rows)).astype("m8[us]"),
            "symbol": pa.array([f"SYM{n:03}" for n in range(500)]).take(symbols),
            "venue": pa.array(["XNYS", "XNAS", "XLON", "XSWX"]).take(rng.integers(0, 4, rows)),
            "price": price,
            "bid": (price - rng.integers(1, 5, rows) / 100).round(2),
            "size": rng.integers(1, 100, rows) * 100,
            "change": rng.normal(0, 0.01, rows),
            "is_buy": rng.random(rows) < 0.5,
        }
    )


def text(rows: int) -> pa.Table:
    """Messages: an id, an author, a label and a dozen words with a Zipf distribution."""
    rng = np.random.default_rng(1)
    letters = np.array(list("eeettaaooiinnsshhrrdlcumwfgypbvk"))
    words = pa.array(["".join(rng.choice(letters, rng.integers(2, 10))) for _ in range(20_000)])
    ends = np.concatenate([[0], np.cumsum(rng.integers(4, 20, rows))])
    chosen = words.take(rng.zipf(1.2, ends[-1]) % len(words))
    return pa.table(
        {
            "id": np.arange(rows),
            "body": pc.binary_join(pa.LargeListArray.from_arrays(ends, chosen), " "),
            "author": words.take(rng.integers(0, len(words), rows)),
            "label": pa.array(["urgent", "normal", "spam"]).take(rng.integers(0, 3, rows)),
            "score": rng.random(rows),
        }
    )


def wide(rows: int) -> pa.Table:
    """Features: 1,000 columns of computed floats."""
    rng = np.random.default_rng(2)
    return pa.table({f"f{n}": rng.normal(size=rows) for n in range(1000)})


def over_a_year(table: pa.Table) -> pa.Table:
    """The rows spread evenly over 365 days, in a column `day`."""
    days = FIRST_DAY + np.arange(len(table)) * 365 // len(table)
    return table.append_column("day", pa.array(days))


FRAMES = {"market": market, "text": text, "wide": wide}
TWO_COLUMNS = {"market": ["traded", "price"], "text": ["id", "label"], "wide": ["f1", "f500"]}
