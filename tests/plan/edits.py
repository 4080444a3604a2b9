"""Source in which «old|new» marks an edit."""

import re
import textwrap

PRELUDE = """
import collections, contextlib, dataclasses, datetime, decimal, enum, functools, itertools
import logging, operator, pathlib, random, re, sqlite3, string, threading, types, typing
import numpy as np, pandas as pd, pyarrow as pa, pydantic, tenacity
"""


def versions(source, setup=""):
    source = PRELUDE + setup + textwrap.dedent(source)
    return [re.sub("«(.*?)\\|(.*?)»", side, source, flags=re.S) for side in (r"\1", r"\2")]
