"""Each case is a module whose `step` is fingerprinted; «old|new» marks an edit."""

import gc
import os
import subprocess
import sys
import textwrap
import weakref

import pytest
from hypothesis import given, settings, strategies as st

from lazy_dagster import Plan
from lazy_dagster.plan.fingerprint import Memo, fingerprint, walk
from tests.plan.edits import versions

CODE_EDITS = {
    "body": "def step(x): return x «+|-» 1",
    "literal type": "def step(x): return «1|1.0»",
    "keyword": "def step(x): return dict(«a|b»=x)",
    "string that is not a docstring": "def step(): return '«a|b»'",
    "indentation": "def step(x):\n  if x:\n    print(1)\n«  |    »print(2)",
    "extent of a try": (
        "def step(x):\n«  x()\n  try:|  try:\n    x()»\n    x(1)\n  except OSError: pass"
    ),
    "lambda": "step = [lambda: 0, lambda: «1|2»][1]",
    "helper of a helper": "def b(): return «1|2»\ndef a(): return b()\ndef step(): return a()",
    "mutual recursion": "def a(n): return step(n - «1|2»)\ndef step(n): return a(n)",
    "constant in a comprehension": "K = «1|2»\ndef step(xs): return [x * K for x in xs]",
    "default": "def step(x=«1|2»): return x",
    "keyword default": "def step(*, x=«1|2»): return x",
    "closure": "def make(k): return lambda: k\nstep = make(«1|2»)",
    "partial": "step = functools.partial(lambda a, b: a, b=«1|2»)",
    "dict of functions": "T = {'a': lambda: «1|2»}\ndef step(k): return T[k]()",
    "library function": "from math import «floor|ceil» as f\ndef step(x): return f(x)",
    "lru_cache": "@functools.lru_cache\ndef h(): return «1|2»\ndef step(): return h()",
    "contextmanager": "@contextlib.contextmanager\ndef h(): yield «1|2»\ndef step(): return h()",
    "library decorator": "@tenacity.retry\ndef step(): return «1|2»",
    "singledispatch": """
        @functools.singledispatch
        def step(x): return 0
        @step.register
        def _(x: int): return «1|2»""",
    "decorator argument": """
        def scale(k): return lambda fn: functools.wraps(fn)(lambda: k * fn())
        @scale(«1|2»)
        def step(): return 1""",
    "inherited method": """
        class A:
            def fee(self): return «1|2»
        class B(A): pass
        def step(): return B().fee()""",
    "property": """
        class A:
            @property
            def fee(self): return «1|2»
        def step(a: A): return a""",
    "bound method": """
        class A:
            def __init__(self, k): self.k = k
            def run(self): return self.k
        step = A(«1|2»).run""",
    "callable with slots": """
        @dataclasses.dataclass(slots=True)
        class A:
            k: int
            def __call__(self): return self.k
        step = A(«1|2»)""",
    "dataclass factory": """
        @dataclasses.dataclass
        class A:
            k: list = dataclasses.field(default_factory=lambda: [«1|2»])
        def step(): return A()""",
    "model constraint": """
        class M(pydantic.BaseModel):
            x: int = pydantic.Field(gt=«1|2»)
        def step() -> list[M]: ...""",
    "model config": """
        class M(pydantic.BaseModel, str_to_lower=«True|False»):
            x: str
        def step() -> M: ...""",
    "validator's field": """
        class M(pydantic.BaseModel):
            x: int
            y: int
            @pydantic.field_validator("«x|y»")
            def double(cls, v): return 2 * v
        def step() -> M: ...""",
    "annotated validator": """
        class M(pydantic.BaseModel):
            x: typing.Annotated[int, pydantic.AfterValidator(lambda v: v + «1|2»)]
        def step() -> M: ...""",
    "quoted annotation": """
        def step() -> "list[M]": ...
        class M(typing.TypedDict):
            x: "N"
        class N(enum.Enum):
            A = «1|2»""",
    "__fingerprint__": """
        class A:
            def __fingerprint__(self): return {"prompt": lambda: «1|2»}
        step = A()""",
    "globals()": "def a(): return «1|2»\ndef step(name): return globals()[name]()",
}
VALUE_EDITS = [
    "[1, «2|3»]",
    "{'a': {'b': [«1|True»]}}",
    "{«'a': 1, 'b': 2|'b': 2, 'a': 1»}",
    "{('EUR', '«USD|CHF»'): 1}",
    "{'a', ('b', «1|2»), frozenset('xyz')}",
    "«0.0|-0.0»",
    "10 ** 5000 + «1|2»",
    "bytearray(b'«a|b»')",
    "range(«1|2»)",
    "decimal.Decimal('1.«0|00»')",
    "datetime.datetime(2015, 1, «1|2», tzinfo=datetime.UTC)",
    "pathlib.Path('/data/«a|b».csv')",
    "re.compile('a', «0|re.I»)",
    "re.compile('«a|b»').match",
    "'«a|b» {}'.format",
    "string.Template('«a|b»')",
    "operator.itemgetter(«1|2»)",
    "types.SimpleNamespace(a=«1|2»)",
    "types.MappingProxyType({'a': «1|2»})",
    "collections.namedtuple('P', 'x')(«1|2»)",
    "collections.defaultdict(«int|list»)",
    "type('Money', (decimal.Decimal,), {})(«1|2»)",
    "type('Code', (str,), {})('«a|b»')",
    "pydantic.create_model('M', x=int)(x=«1|2»)",
    "pydantic.HttpUrl('https://«a|b».example')",
    "type('Record', (tuple,), {'__iter__': None})([«1|2»])",
    "pydantic.TypeAdapter(«int|str»)",
    "np.float32(«1|2»)",
    "np.«sin|cos»",
    "np.arange(6).reshape(«2, 3|3, 2»)",
    "np.r_[np.zeros(5000), «1|2», np.zeros(5000)]",
    "pd.Timestamp('2015-01-15', tz='«UTC|CET»')",
    "pd.offsets.BDay(«1|2»)",
    "pd.DataFrame({'a': ['x', '«y|z»']})",
    "pd.DataFrame({'«a|b»': [1]})",
    "pd.DataFrame({'a': [1]}, index=[«1|2»])",
    "pd.DataFrame({'a': [1, None]}, dtype='«Int64|Int32»')",
    "pd.DataFrame({'a': [[1], {'k': «1|2»}]})",
    "pd.Series(pd.Categorical(['a'], categories=[«'a', 'b'|'b', 'a'»]))",
    "pd.Series(pd.date_range('2015-01-«01|02»', periods=2, tz='CET'))",
    "pa.table({'a': [«1|2»]})",
]
EDITS = CODE_EDITS | {value: f"K = {value}\ndef step(): return K" for value in VALUE_EDITS}


@pytest.mark.parametrize("source", EDITS.values(), ids=EDITS)
def test_an_edit_is_seen_and_a_reload_is_not(load, source):
    old, new = versions(source)
    assert fingerprint(load(old).step) == fingerprint(load(old).step) != fingerprint(load(new).step)


HARMLESS = {
    "comment and position": "«|\n\n# why\n»def step(x):«|  # how\n»\n  return x",
    "docstring": "def step(x):\n  «|'''Adds.'''»\n  return x + 1, None, 'a'",
    "line breaks": "def step(a, b):\n  return max(«a, b|\n    a,\n    b,\n  ») if a else«| \\\n» 0",
    "line breaks in a condition": "def step(a, b, c):\n  return (a and b«|\n» or c)",
    "class docstring and method order": """
        class M(pydantic.BaseModel):
            '''«Old|New».'''
            x: int
            def «a|b»(self): return 1
            def «b|a»(self): return 1
        def step() -> M: ...""",
    "dataclass docstring": """
        @dataclasses.dataclass
        class A:
            «|'''New.'''»
            x: int
        def step() -> A: ...""",
    "inner docstrings": """
        def step():
            class A:
                «|'''New.'''»
                def f(self):
                    «|'''New.'''»
                    return 1
            return A""",
    "unreached code": "K = «1|2»\ndef other(): return K\ndef step(): return 0",
    "what __fingerprint__ leaves out": """
        class A:
            calls = «1|2»
            def __fingerprint__(self): return 0
        step = A()""",
    "layout of a table": """
        K = «pa.table({'a': [1, 2]})|pa.table({'a': pa.chunked_array([[0, 1], [2]])})[1:]»
        F = «pd.DataFrame({'a': [1], 'b': [2]})|pd.DataFrame({'a': [1]}).assign(b=2)»
        def step(): return K, F""",
    "live objects": """
        LIVE = [
            sqlite3.connect(":memory:"), threading.Lock(), threading.Event(), random.random,
            logging.getLogger("«a|b»"), np.random.default_rng(), (x for x in "«a|b»"), object(),
            np.random.rand, random.SystemRandom(),
        ]
        LIVE[0].close()
        def step(): return LIVE""",
}


@pytest.mark.parametrize("source", HARMLESS.values(), ids=HARMLESS)
def test_a_harmless_edit_is_not_seen(load, source):
    old, new = versions(source)
    assert fingerprint(load(old).step) == fingerprint(load(new).step)


# Running these changes something; the edit is to how that starts, or to a constant beside it.
STATEFUL = {
    "first items": "FEES = {'EUR': «1|2»}\ndef step(c='USD'): return FEES.setdefault(c, 0)",
    "first elements": "Q = [«1|2», 3, 4]\ndef step(): return Q.pop()",
    "first value of a global": "N = «1|2»\ndef step():\n  global N\n  N += 1",
    "first value of a key": "W = {'n': «1|2», 'k': 0}\ndef step(): W.pop('n', None)",
    "first value of an attribute": "W = types.SimpleNamespace(n=«1|2»)\ndef step(): W.n += 1",
    "seed": "R = random.Random(«1|2»)\ndef step(): return R.random()",
    "seed of a generator": "R = np.random.default_rng(«1|2»)\ndef step(): return R.random()",
    "seed of a RandomState": "R = np.random.RandomState(«1|2»)\ndef step(): return R.rand()",
    "setting of something that closes": """
        import requests
        S = requests.Session()
        S.headers["Desk"] = "«a|b»"
        def step(): S.cookies.set(str(len(S.cookies)), "x")""",
    "address of a client": """
        import sqlalchemy
        E = sqlalchemy.create_engine("sqlite:///«test|live».db")
        def step(): return E""",
    "list": "LOG = []; K = [«1|2»]\ndef step(): LOG.append(K[0])",
    "counter": "N = collections.Counter(); K = ['«a|b»']\ndef step(): N[K[0]] += 1",
    "global": "N = 0; K = «1|2»\ndef step():\n  global N\n  N += K",
    "global not yet set": "def step():\n  global N\n  N = «1|2»\n  return N",
    "one key of a dict": "W = {'n': 0, 'fee': «1|2»}\ndef step(): W['n'] += W['fee']",
    "list in a dict": "W = {'log': [], 'fee': «1|2»}\ndef step(): W['log'].append(W['fee'])",
    "setdefault": "W = {'fee': «1|2»}\ndef step(): W.setdefault('log', []).append(W['fee'])",
    "conditional key": "C = {}; K = {1: «1|2»}\ndef step(x=1): C[x if x else 0] = K[1]",
    "alias": "LOG = []\ndef step():\n  log = LOG\n  log.append(«1|2»)",
    "alias grown in place": "LOG = []\ndef step():\n  log = LOG\n  log += [«1|2»]",
    "copy": "K = [«1|2»]\ndef step():\n  k = K\n  k = list(k)\n  k.append(0)",
    "comprehension": "LOG = []\ndef step(): return [LOG.append(x) for x in (0, «1|2»)]",
    "default": "def step(cache={}, k=[«1|2»]): cache[len(cache)] = k",
    "argument": """
        LOG = []; K = [«1|2»]
        def note(what, to): to.append(what)
        def step(): note(K, to=LOG)""",
    "partial": "step = functools.partial(lambda log, k: log.append(k), [], [«1|2»])",
    "nonlocal": """
        def make(k):
            n, log = 0, []
            def step():
                nonlocal n
                n += k
                log.append(n)
            return step
        step = make(«1|2»)""",
    "read before the helper that writes": """
        LOG = []
        def b(): LOG.append(«1|2»)
        def a(): b()
        def step(): return len(LOG), a()""",
    "function attribute": "def step(): step.n += step.k\nstep.n, step.k = 0, «1|2»",
    "object": """
        class Bank:
            def __init__(self, fee): self.fee, self.sent, self.n = fee, [], 0
            def set_fee(self, fee): self.fee = fee
            def count(self): self.n += 1
            def send(self):
                self.sent.append(self.fee)
                self.count()
        BANK = Bank(«1|2»)
        def step(): BANK.send()""",
    "method that nothing calls": """
        FEES = {"a": «1|2»}; LOG = []
        class A:
            def reset(self): FEES.clear()
            def fee(self): LOG.append(FEES["a"])
        def step(): A().fee()""",
    "class attribute": """
        class A:
            n, k = 0, «1|2»
            @classmethod
            def count(cls): cls.n += cls.k
        def step(): A.count()""",
    "caches of the standard library": """
        class P(enum.Flag):
            R = 1
            W = 2
        class A:
            @functools.cached_property
            def k(self): return «1|2»
        @functools.singledispatch
        def show(x): return x
        @functools.cache
        def h(): return show(~P.R), P(3)
        a = A()
        def step(): return a.k, h()""",
    "library decorator": "@tenacity.retry\ndef step(): return «1|2»",
    "model completed on first use": """
        class M(pydantic.BaseModel):
            n: "N"
        class N(pydantic.BaseModel):
            x: int = «1|2»
        def step(): return M(n={})""",
    "frame method named like a mutator": """
        F = pd.DataFrame({"a": [«1|2»]})
        def step(): return F.add(1).a.sum(), F.loc[0]""",
}


@pytest.mark.parametrize("source", STATEFUL.values(), ids=STATEFUL)
def test_running_a_step_keeps_its_fingerprint_and_an_edit_does_not(load, source):
    old, new = versions(source)
    step = load(old).step
    before = fingerprint(step)
    step()
    step()
    assert fingerprint(step) == before != fingerprint(load(new).step)


def test_version_counts():
    assert len({fingerprint(len), fingerprint(len, "1"), fingerprint(len, version="2")}) == 3


def test_a_notebook_rebinding_is_seen(load):
    cell = load("K = [1]\ndef h(): return K\ndef step(): return h()")
    seen = {fingerprint(cell.step)}
    for edit in ("K = [2]", "K.append(3)", "def h(): return K * 2"):
        exec(edit, vars(cell))
        seen.add(fingerprint(cell.step))
    assert len(seen) == 4


def test_a_memo_changes_no_result(load):
    cell = load("L = []\ndef a(): L.append(1)\ndef b(): return L\ndef c(): return a(), b()")
    steps, memo = [cell.a, cell.b, cell.c], Memo()
    assert [fingerprint(step, memo=memo) for step in steps] == list(map(fingerprint, steps))


def test_what_a_later_step_changes_does_not_void_an_earlier_one(load, registry):
    source = "L = [«1|2»]\ndef a() -> int: return L[0]\ndef b(a: int) -> int: L.append(a); return a"
    old, new = (Plan("p", cell.a, cell.b) for cell in map(load, versions(source)))
    old.run("k", registry=registry)
    assert old.run("k", registry=registry, mode="resume").nodes["a"].state == "kept"
    assert new.run("k", registry=registry, mode="resume").value == 2


def test_state_that_nothing_else_refers_to_is_let_go():
    class Entry:
        pass

    def stepper(log):
        return lambda: log.append(1)

    entry = Entry()
    fingerprint(stepper([entry]))
    gone = weakref.ref(entry)
    del entry
    gc.collect()
    Memo()
    assert gone() is None


IMPORTS = [
    "from shop import fees\ndef step(): return fees.fee()",
    "import shop.fees\ndef step(): return shop.fees.fee()",
    "def step():\n  from shop.fees import fee\n  return fee()",
    "def step():\n  from . import fees\n  return [fees.fee() for _ in 'a']",
    "def step():\n  import shop.fees as f\n  return f.fee()",
    "def step():\n  import shop.fees\n  return shop.fees.fee()",
]


def fees(rate=1, other=1):
    return f"RATE = {rate}\nOTHER = {other}\ndef fee(): return RATE"


@pytest.mark.parametrize("flow", IMPORTS)
def test_only_what_is_used_of_another_module_counts(install, flow):
    first, unrelated, edited = (
        fingerprint(install(folder, {"shop/flow.py": flow, "shop/fees.py": text}).step)
        for folder, text in {"a": fees(), "b": fees(other=2), "c": fees(rate=2)}.items()
    )
    assert first == unrelated != edited


def test_a_module_used_whole_counts_whole(install):
    flow = "from shop import fees\ndef step(name): return getattr(fees, name)"
    old = fingerprint(install("a", {"shop/flow.py": flow, "shop/fees.py": fees()}).step)
    assert old != fingerprint(install("b", {"shop/flow.py": flow, "shop/fees.py": fees(1, 2)}).step)


def test_a_library_imported_in_the_body_stays_unloaded(install):
    flow = "def step():\n  import vendor, not_installed\n  return vendor.fee()"
    fingerprint(install("site-packages", {"shop/flow.py": flow, "vendor.py": fees()}).step)
    assert "vendor" not in sys.modules


@pytest.mark.parametrize(
    ("module", "requires", "counts"),
    [("vendor", "pandas", False), ("vendor", "lazy-dagster>=0.1", True), ("shop.fees", "x", True)],
)
def test_installed_code_counts_only_if_it_is_the_projects(install, module, requires, counts):
    def deployed(rate):
        files = {
            "shop/flow.py": f"from {module} import fee\ndef step(): return fee()",
            module.replace(".", "/") + ".py": fees(rate),
            "vendor-1.dist-info/METADATA": f"Name: vendor\nRequires-Dist: {requires}\n",
            "vendor-1.dist-info/RECORD": "vendor.py,,\n",
        }
        return fingerprint(install(f"{rate}/site-packages", files).step)

    assert (deployed(1) != deployed(2)) is counts


def test_an_installed_module_run_as_main_still_has_its_package(install):
    files = {"shop/flow.py": IMPORTS[0], "shop/fees.py": fees()}
    imported = fingerprint(install("site-packages", files).step)
    main = {"__name__": "__main__", "__package__": "shop"}
    main["__file__"] = sys.modules["shop.flow"].__file__
    exec(IMPORTS[0], main)
    assert fingerprint(main["step"]) == imported


def test_a_librarys_function_as_the_step_counts_by_name(monkeypatch):
    import pandas as pd

    before = fingerprint(pd.to_numeric)
    monkeypatch.setattr(pd.to_numeric, "__code__", fees.__code__)
    assert fingerprint(pd.to_numeric) == before != fingerprint(pd.to_timedelta)


def test_a_registry_counts_by_type(registry):
    before = fingerprint(lambda: registry)
    registry.put(1)
    assert fingerprint(lambda: registry) == before


def test_loaded_code_counts_and_not_the_file(install, tmp_path):
    files = {"shop/flow.py": "def step(): return 1"}
    expected = fingerprint(install("a", files).step)
    step = install("b", files).step
    (tmp_path / "b/shop/flow.py").write_text("def step(): return 2")
    assert fingerprint(step) == expected


def test_equal_across_processes_folders_hash_seeds_and_main(tmp_path):
    source = """
        import dataclasses, enum, logging, pathlib, typing_extensions, pydantic
        from lazy_dagster.plan.fingerprint import fingerprint
        Side = enum.Enum("Side", "BUY SELL HOLD")
        @dataclasses.dataclass(frozen=True)
        class Pair:
            name: str
        class Row(typing_extensions.TypedDict):
            a: int
            b: int
        class Order(pydantic.BaseModel):
            side: Side
            row: Row | None = None
            tags: set[str] = {"x", "y", "z"}
        K = {"a", "b", *Side, *map(Pair, "pqrs"), lambda: 1, lambda: 2, Row, Pair}
        ORDER, DATA = Order(side=1, tags={"u", "v"}), pathlib.Path(__file__).parent / "data"
        log = logging.getLogger(__name__)
        def step(x: Order): return x in {"c", "d", "e"}, K, ORDER, DATA, log, __name__
        print(fingerprint(step))
    """
    seen = set()
    for seed, command in enumerate((["flow.py"], ["-m", "flow"], ["-c", "import flow"])):
        folder = tmp_path / str(seed)
        folder.mkdir()
        (folder / "flow.py").write_text(textwrap.dedent(source))
        env = os.environ | {"PYTHONHASHSEED": str(seed)}
        seen.add(subprocess.check_output([sys.executable, *command], cwd=folder, env=env))
    assert len(seen) == 1


def test_deep_and_cyclic_values_are_read_to_the_end():
    def nest(leaf):
        value = first = [leaf]
        for _ in range(5000):
            value = [value]
        first.append(value)
        return value

    assert fingerprint(nest(1)) == fingerprint(nest(1)) != fingerprint(nest(2))


def test_too_many_objects_are_refused_with_advice(monkeypatch):
    monkeypatch.setattr(walk, "MAX_OBJECTS", 10)
    with pytest.raises(ValueError, match=r"more than 10 objects.*__fingerprint__"):
        fingerprint([[n] for n in range(11)])


DATA = st.recursive(
    st.sampled_from([None, 0, 1, True, 1.0, "", "a", b"a", "new", "tuple"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(st.sampled_from([None, 0, "a", (0,)]), inner, max_size=2)
    ),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(DATA.map(repr), max_size=20))
def test_different_data_never_shares_a_fingerprint(texts):
    assert len({fingerprint(eval(text)) for text in texts}) == len(set(texts))
