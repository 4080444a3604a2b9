import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

from lazy_dagster.codecs import CodecError, decode, encode, register_codec, unsupported
from lazy_dagster.testing.codecs import check_codec
from tests.codecs.support import round_trip, store


@pytest.fixture
def curve():
    class Curve:
        def __init__(self, points, label=""):
            self.points, self.label = points, label

    return Curve


def test_a_registered_class_is_stored_anywhere_a_value_can_be(curve):
    assert "register_codec" in unsupported(list[curve])
    register_codec(curve, name="curve", dump=vars, load=lambda fields: curve(**fields))
    assert unsupported(list[curve]) is None
    check_codec(curve(np.arange(900.0), "é"), curve(np.empty(0)))
    round_trip({"curves": [curve(np.ones(2))]}, dict[str, object])
    assert encode(curve(1)).codec == "curve"


def test_conformance_catches_a_codec_that_loses_something(curve):
    register_codec(curve, name="lossy", dump=lambda c: c.points, load=curve)
    with pytest.raises(AssertionError, match=r"sample 1 .*'label'"):
        check_codec(curve(1), curve(1, "lost"))


def test_conformance_catches_an_unsteady_hash(curve):
    clock = itertools.count()
    register_codec(
        curve, name="stamped", dump=lambda c: (c.points, next(clock)), load=lambda p: curve(p[0])
    )
    with pytest.raises(AssertionError, match="deterministic"):
        check_codec(curve(1))


def test_a_codec_cannot_take_over_a_name_or_a_built_in_type(curve):
    register_codec(curve, name="curve", dump=vars, load=curve)
    with pytest.raises(CodecError, match="taken by Curve"):
        register_codec(itertools.count, name="curve", dump=str, load=str)
    with pytest.raises(CodecError, match="built-in"):
        register_codec(np.ndarray, name="array", dump=str, load=str)


def test_without_its_codec_a_value_is_plain_data_or_an_error(curve):
    register_codec(curve, name="curve", dump=vars, load=curve)
    stored = store([curve(1)])
    stored = stored._replace(manifest=stored.manifest.replace(b'"curve"', b'"absent"'))
    assert decode(stored) == [{"points": 1, "label": ""}]
    with pytest.raises(CodecError, match="codec 'absent'; register it"):
        decode(stored, list)


def test_an_entry_point_registers_its_codecs_on_first_use(tmp_path):
    (info := tmp_path / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[lazy_dagster.codecs]\nbuffer = plugin:register\n")
    (tmp_path / "plugin.py").write_text(
        "from io import StringIO\nfrom lazy_dagster.codecs import register_codec\n"
        "def register():\n"
        "    register_codec(StringIO, name='buffer', dump=StringIO.getvalue, load=StringIO)\n"
    )
    script = (
        "import io; from lazy_dagster.codecs import Stored, decode, encode\n"
        "print(decode(Stored(encode(io.StringIO('hi')).manifest)).read())"
    )
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=env) == b"hi\n"
