"""What a step reaches through text or reflection counts, and nothing else starts to."""

import pytest

from lazy_dagster.plan.fingerprint import fingerprint
from tests.plan.edits import versions

FRAMES = "import duckdb, sys\nDF = pd.DataFrame({'a': [1, 2, 3]})\n"
RATES = "RATES = pd.DataFrame({'r': [«1|2»]})\n"
SEEN = {
    "eval of a frame": "K = «1|2»\ndef step(): return DF.eval('a * @K').sum()",
    "query in a constant": "K = «1|2»; Q = 'a > @K'\ndef step(): return len(DF.query(Q))",
    "queries in a list": "K = «1|2»; QS = ['a > @K']\ndef step(): return len(DF.query(QS[0]))",
    "query in a helper": """
        K = «1|2»
        def count(text): return len(DF.query(text))
        def step(): return count(f"a > @K and a < {9}")""",
    "function in a query": """
        K = «1|2»
        def floor(): return eval("K")
        def step(): return len(DF.query("a > @floor()"))""",
    "pandas.eval": "K = «1|2»\ndef step(): return pd.eval('K + 1')",
    "eval": "K = «1|2»\ndef step(): return eval('K + 1')",
    "join": RATES + "def step(): return duckdb.sql('select max(r) from DF, RATES').fetchall()",
    "Arrow table on a connection": """
        import duckdb
        T = pa.table({"r": [«1|2»]}); SQL = {"all": "SELECT *\\nFROM T"}
        def step(): return duckdb.connect().execute(SQL["all"]).fetchall()""",
    "table named later": RATES + "def step(t='RATES'): return duckdb.sql(f'from {t}').fetchall()",
    "SQL from a file": RATES + "def step(): return duckdb.sql(b'from RATES'.decode()).fetchall()",
    "subclasses of subclasses": """
        class Rule:
            @classmethod
            def all(cls): return [x for sub in cls.__subclasses__() for x in (sub, *sub.all())]
        class Fee(Rule): pass
        class Late(Fee):
            def due(self): return «1|2»
        def step(): return Rule.all()[-1]().due()""",
    "new subclass": """
        class Rule: pass
        «|class Fee(Rule): pass»
        def step(): return len(Rule.__subclasses__())""",
    "own module": "K = «1|2»\ndef step(): return getattr(sys.modules[__name__], 'K')",
    "globals of a frame": "K = «1|2»\ndef step(): return sys._getframe().f_globals['K']",
}
UNSEEN = {
    "column named like a global": "a = «1|2»\ndef step(): return DF.eval('a + 1')",
    "address in a text": "K = «1|2»\ndef step(): return DF.query('a > 1'), 'desk@K'",
    "text that nothing evaluates": "K = «1|2»\ndef step(): return '@K from K'",
    "table that the SQL does not name": RATES + "def step(): return duckdb.sql('from DF')",
    "SQL of another database": "K = «1|2»\ndef step(db): return db.execute('select * from K')",
    "subclass that nothing asks for": "class A: pass\nclass B(A): k = «1|2»\ndef step(): A()",
    "another object's modules": "K = «1|2»\ndef step(n): return n.modules(), n.__name__, 'cell'",
}


@pytest.mark.parametrize("source", SEEN.values(), ids=SEEN)
def test_an_edit_that_changes_the_result_is_seen(load, source):
    def observe(version):
        step = load(version).step
        return fingerprint(step), step()

    old, new = versions(source, FRAMES)
    before, again, after = observe(old), observe(old), observe(new)
    assert before == again
    assert before[0] != after[0]
    assert before[1] != after[1]


@pytest.mark.parametrize("source", UNSEEN.values(), ids=UNSEEN)
def test_a_name_that_only_looks_like_a_reference_is_not_seen(load, source):
    old, new = versions(source, FRAMES)
    assert fingerprint(load(old).step) == fingerprint(load(new).step)


def test_a_subclass_that_was_defined_again_counts_once(load):
    cell = load("class A: pass\nclass B(A): pass\ndef step(): return A.__subclasses__()")
    before, lingering = fingerprint(cell.step), cell.B
    exec("class B(A): pass", vars(cell))
    assert lingering in cell.step()
    assert fingerprint(cell.step) == before


def test_a_module_imported_by_its_name_counts(install):
    flow = "import importlib\ndef step(): return importlib.import_module('shop.fees').RATE"
    first, same, edited = (
        fingerprint(install(folder, {"shop/flow.py": flow, "shop/fees.py": f"RATE = {rate}"}).step)
        for folder, rate in {"a": 1, "b": 1, "c": 2}.items()
    )
    assert first == same != edited
