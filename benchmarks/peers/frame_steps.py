"""Five steps over a frame of trades.

The size, the planned failure and the record of what ran are in the environment, where no engine
takes them for a change of code or input.
"""

import os
from functools import cache

import pandas as pd

from benchmarks import io_managers_data

_market = cache(io_managers_data.market)


def trades(start: int) -> pd.DataFrame:
    _ran(1)
    frame = _market(int(os.environ["ROWS"])).to_pandas()
    return frame.assign(batch=start)


def priced(trades: pd.DataFrame) -> pd.DataFrame:
    _ran(2)
    return trades.assign(spread=trades["price"] - trades["bid"])


def screened(priced: pd.DataFrame) -> pd.DataFrame:
    _ran(3)
    return priced[priced["change"] < 0.02].reset_index(drop=True)


def signed(screened: pd.DataFrame) -> pd.DataFrame:
    _ran(4)
    if os.environ.pop("FAIL", None):
        raise ConnectionError("a planned failure")
    return screened.assign(size=screened["size"].where(screened["is_buy"], -screened["size"]))


def position(signed: pd.DataFrame) -> int:
    _ran(5)
    return int(signed["size"].sum() + signed["batch"].max())


def _ran(step: int) -> None:
    os.environ["RAN"] = os.environ.get("RAN", "") + str(step)


STEPS = [trades, priced, screened, signed, position]
