"""A library's object counts by its settings: the same in every process, and after it is used."""

import json
import os
import subprocess
import sys

import pytest

from lazy_dagster.plan.fingerprint import fingerprint
from tests.plan.edits import versions

SETUP = """
import argparse, struct, dateutil.rrule, duckdb, jinja2, jsonschema, sqlalchemy as sa
import contextvars, hashlib, tempfile, boto3, mako.template, sqlalchemy.orm
import pandera.pandas as pan
class Line(pydantic.BaseModel):
    n: int = 0
def rate(n):
    def vat(amount: int) -> int:
        "The tax."
        return n
    return vat
def library(source):
    exec(source, namespace := {"__name__": "vendor", "__file__": "/site-packages/vendor.py"})
    namespace["Thing"].__module__ = "json"
    return namespace["Thing"]
Limiter = library('''
import threading, time
class Thing:
    def __init__(self, per_second, api_key=None):
        self._per_second, self.lock, self.hooks = per_second, threading.Lock(), {}
        self.started, self.api_key = time.time_ns(), api_key
''')
Job = library('''
import datetime, uuid, pydantic
class Thing(pydantic.BaseModel):
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)
    made: datetime.datetime = pydantic.Field(default_factory=datetime.datetime.now)
    goal: int = 0
''')
Tags = library("class Thing(frozenset): pass")
def hooked(fn):
    thing = Limiter(1)
    thing.hooks["before"] = [fn]
    return thing
"""
PYDANTIC_AI = """
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.providers.openai import OpenAIProvider
def model(name): return OpenAIChatModel(name, provider=OpenAIProvider(api_key="mock"))
"""
LANGGRAPH = """
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import create_react_agent as react
from langgraph.store.memory import InMemoryStore
class Model(GenericFakeChatModel):
    def bind_tools(self, tools, **options): return self
MODEL = Model(messages=itertools.repeat("Done."))
SAVER = InMemorySaver()
SAVER.lock = threading.Lock()
"""
ASK = "K.invoke({'messages': ['Hi']}, {'thread_id': '1'})"
# Each object, and a use of it.
OBJECTS = {
    "{'a': «1|2»}.items()": "",
    "collections.OrderedDict(a=«1|2»).values()": "",
    "memoryview(b'«a|b»')": "",
    "struct.Struct('«i|q»')": "",
    "np.busdaycalendar(weekmask='«1111100|0111110»')": "",
    "argparse.Namespace(fee=«1|2», lock=threading.Lock())": "",
    "collections.ChainMap({'fee': «1|2»}, {'db': sqlite3.connect(':memory:')})": "",
    "dateutil.rrule.rrule(3, datetime.date(2015, 1, «1|2»), count=2, cache=True)": "list(K)",
    "duckdb.sql('select «1|2»')": "K.fetchall()",
    "decimal.Context(prec=«5|6»)": "K.divide(1, 3)",
    "contextvars.ContextVar('fee', default=[«1|2»])": "K.get().append(3); K.set([4])",
    "hashlib.sha256(b'«a|b»')": "K.update(b'c')",
    "hashlib.«shake_128|blake2b»()": "",
    "(tempfile.TemporaryDirectory(), «1|2»)": "K[0].cleanup()",
    "mako.template.Template('${1 + «1|2»}')": "K.render()",
    "sa.orm.sessionmaker(sa.create_engine('sqlite:///«a|b».db'))": "K()",
    "boto3.Session('a', 'b').resource('s3').Bucket('«test|live»')": "K.objects",
    "dataclasses.make_dataclass('D', [('n', int, «1|2»)])": "K()",
    "pydantic.dataclasses.dataclass(dataclasses.make_dataclass('D', [('n', «int|str»)]))": "",
    "Limiter(«1|2», api_key=str(random.random()))": "K.started += 1",
    "hooked(rate(«1|2»))": "",
    "Job(goal=«1|2»)": "",
    "Job(id='«1|2»' * 32)": "",
    "Tags('abcde«f|g»')": "",
    "pydantic.TypeAdapter(«list|set»[Line])": "K.json_schema()",
    "pydantic.TypeAdapter(enum.Enum('Side', '«BUY|SELL»'))": "",
    "pydantic.TypeAdapter(«list|set»[int], config={'defer_build': True})": "K.validate_python([])",
    "pydantic.create_model('M', line=(Line, «1|2»)).__pydantic_validator__": "",
    "jsonschema.Draft202012Validator({'minimum': «1|2»})": "K.is_valid(1)",
    "jinja2.Environment(loader=jinja2.DictLoader({'a': '«x|y»'}))": "K.get_template('a').render()",
    "pan.Column(int, pan.Check.gt(«1|2»), name='a')": "K.validate(pd.DataFrame({'a': [5]}))",
    "sa.select(sa.column('a')).where(sa.column('a') > «1|2»)": "str(K)",
    "sa.Table('t', sa.MetaData(), sa.Column('«a|b»', sa.Integer))": "str(K.select())",
}
AGENTS = {
    "pydantic_ai": (
        PYDANTIC_AI,
        {
            "Agent(TestModel(), tools=[rate(«1|2»)], output_type=Line)": "K.run_sync('Hi')",
            "Agent(TestModel(), instructions='Be «brief|kind».')": "K.run_sync('Hi')",
            "Agent(model('gpt-«4o|5»'), tools=[rate(1)])": "",
            "Agent(model('gpt-4o'), output_type=«Line|list[Line]»)": "",
        },
    ),
    "langgraph": (
        LANGGRAPH,
        {
            "react(MODEL, [rate(«1|2»)], checkpointer=SAVER)": ASK,
            "react(MODEL, [rate(1)], prompt='Be «brief|kind».')": ASK,
            "react(MODEL, [rate(«1|2»)], store=InMemoryStore())": "K.store.put(('a',), 'b', {})",
        },
    ),
}
PROGRAM = """
import json, sys, types
from lazy_dagster.plan.fingerprint import fingerprint
def of(source):
    module = sys.modules[sys.argv[1]] = types.ModuleType(sys.argv[1])
    exec(source, vars(module))
    return fingerprint(module.step)
print(json.dumps([of(source) for source in json.load(sys.stdin)]))
"""


def sources(value, setup=""):
    return versions(f"K = {value}\ndef step(): return K", SETUP + setup)


def check_edit_and_use(load, value, use, setup=""):
    old, new = sources(value, setup)
    cell = load(old)
    before = fingerprint(cell.step)
    exec(use, vars(cell))
    assert fingerprint(cell.step) == before, "using it is no edit"
    assert fingerprint(load(old).step) == before != fingerprint(load(new).step)


def check_processes(objects, setup=""):
    given = json.dumps([sources(value, setup)[0] for value in objects]).encode()
    first, second = (
        subprocess.check_output(
            [sys.executable, "-W", "ignore", "-c", PROGRAM, module],
            input=given,
            env=os.environ | {"PYTHONHASHSEED": str(seed)},
        )
        for seed, module in enumerate(["flow", "script"])
    )
    by_object = (dict(zip(objects, json.loads(each), strict=True)) for each in (first, second))
    assert next(by_object) == next(by_object)


@pytest.mark.parametrize(("value", "use"), OBJECTS.items(), ids=OBJECTS)
def test_an_edit_is_seen_and_a_use_is_not(load, value, use):
    check_edit_and_use(load, value, use)


@pytest.mark.slow
def test_objects_count_the_same_in_every_process():
    check_processes(OBJECTS)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("library", AGENTS)
def test_another_librarys_agent_counts_by_its_tools_and_settings(load, library):
    pytest.importorskip(library)
    setup, agents = AGENTS[library]
    for value, use in agents.items():
        check_edit_and_use(load, value, use, setup)
    check_processes(agents, setup)


def test_a_namespace_that_holds_a_connection_can_be_edited_in_place(load):
    cell = load(sources("types.SimpleNamespace(fee=1, db=sqlite3.connect(':memory:'))")[0])
    before = fingerprint(cell.step)
    cell.K.fee = 2
    assert fingerprint(cell.step) != before
