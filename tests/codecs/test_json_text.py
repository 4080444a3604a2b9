import json
import math

import pytest

from lazy_dagster.codecs.json_text import json_writer

VALUES = [None, 'é\ud800"\n', {"b": [1, 2**70, -0.0, math.nan, True], "a": ({}, "€")}, {2: 1, 1: 2}]


@pytest.mark.parametrize(
    "options", [{}, {"sort_keys": True}, {"ensure_ascii": False, "separators": (",", ":")}]
)
def test_the_text_is_that_of_json_dumps(options):
    write = json_writer(**options)
    with pytest.raises(TypeError, match="set is not JSON serializable"):
        write([set()])
    assert [write(value) for value in VALUES] == [json.dumps(value, **options) for value in VALUES]
