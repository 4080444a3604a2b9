import io
from unittest.mock import patch

from hypothesis import given, settings, strategies as st

from lazy_dagster.registry.backends.s3 import reader

MOVES = st.lists(st.tuples(st.none() | st.integers(0, 120), st.integers(-1, 40)))


@settings(derandomize=True, database=None, deadline=None)
@given(size=st.integers(0, 100), moves=MOVES)
def test_an_object_read_in_ranges_behaves_as_a_file(size, moves):
    data = bytes(range(size))
    with patch.multiple(reader, _FIRST=8, _LARGEST=32):
        ours = reader.RangeReader(lambda start, length: (data[start : start + length], size))
        model = io.BytesIO(data)
        for position, length in moves:
            if position is not None:
                assert ours.seek(position) == model.seek(position)
            assert (ours.read(length), ours.tell()) == (model.read(length), model.tell())
