"""An error leaves an isolated step's process with its type, its words and its chain."""

import threading
from dataclasses import dataclass

import cloudpickle
import pytest
from pydantic import BaseModel, ValidationError, field_validator

from lazy_dagster import Plan, PlanFailed, Retry, Step
from lazy_dagster.journal.states import Fate
from lazy_dagster.runtime.engine.portable_errors import pack_error, unpack_error
from lazy_dagster.runtime.nodes.fates import fate_of
from tests.drivers import KEY


class Locked(ValueError):
    def __init__(self, *, status):
        super().__init__(f"the server said {status}")
        self.status, self.lock = status, threading.Lock()


@dataclass(frozen=True)
class Frozen(Exception):
    status: int


class Disguised(Exception):
    def __reduce__(self):
        return RuntimeError, self.args


class Coded(ExceptionGroup):
    def __new__(cls, errors, code):
        return super().__new__(cls, f"code {code}", errors)


class Row(BaseModel):
    n: int

    @field_validator("n")
    def refuse(cls, n):
        raise Locked(status=n)


def invalid():
    with pytest.raises(ValidationError) as raised:
        Row(n=1)
    return raised.value


def carried(error):
    return unpack_error(cloudpickle.loads(cloudpickle.dumps(pack_error(error))))


@pytest.mark.parametrize(
    "error",
    [Frozen(503), Disguised("busy"), Coded([Locked(status=1)], 2), KeyError(object()), invalid()],
)
def test_an_error_keeps_its_type_and_its_words(error):
    found = carried(error)
    assert isinstance(found, type(error))
    assert str(found) == str(error)


def test_the_errors_behind_an_error_still_decide_the_fate_of_an_effect():
    refused = ConnectionRefusedError("the second try")
    assert fate_of(carried(refused)) is Fate.REFUSED
    refused.__context__ = Locked(status=503)
    group = refused.__context__.__cause__ = ExceptionGroup("a circle", [refused])
    assert fate_of(carried(refused)) is fate_of(carried(group)) is Fate.OPEN


def test_a_group_of_local_errors_is_retried(registry, world):
    class Local(Locked):
        pass

    def fetch() -> int:
        world.did("fetch")
        raise ExceptionGroup("tasks", [Local(status=503)])

    step = Step(fetch, isolate=True, retry=Retry(retries=1, delay=0, on=ExceptionGroup))
    with pytest.raises(PlanFailed) as failed:
        Plan("p", step).run(KEY, registry=registry)
    assert failed.value.__cause__.subgroup(Local).exceptions[0].status == 503
    assert world.counts["fetch"] == 2
