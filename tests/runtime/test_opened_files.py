"""A project file that a pure step opens is an input, wherever the project is deployed."""

import importlib.util
import os
import shutil
import sys
import textwrap

import pytest

from lazy_dagster import Approval, Plan, Step
from lazy_dagster.journal import contents
from lazy_dagster.runtime import due

PRELUDE = """
import asyncio, concurrent.futures, functools, os, pathlib, jinja2, pandas as pd
from lazy_dagster import Context, Plan
HERE = pathlib.Path(__file__).parent
FILE = HERE / "sql" / "total.sql"
"""
PLAIN = "def step() -> str: return FILE.read_text()"
READERS = {
    "pathlib": PLAIN,
    "open": "def step() -> str: return open(os.path.join(HERE, 'sql', 'total.sql')).read()",
    "relative path": "def step() -> str: return open('sql/total.sql').read()",
    "pandas": "def step() -> str: return pd.read_csv(FILE).columns[0]",
    "async": "async def step() -> str: return await asyncio.to_thread(FILE.read_text)",
    "thread": """
        POOL = concurrent.futures.ThreadPoolExecutor(1)
        POOL.submit(int).result()
        def step() -> str: return POOL.submit(FILE.read_text).result()""",
    "thread that knows no step": """
        import _thread, queue
        def step() -> str:
            texts = queue.Queue()
            _thread.start_new_thread(lambda: texts.put(FILE.read_text()), ())
            return texts.get()""",
    "template": """
        TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(HERE / "sql"))
        def step() -> str: return TEMPLATES.get_template("total.sql").render()""",
}
INNER = {
    "checkpoint": "def step(ctx: Context) -> str: return ctx.checkpoint('read', FILE.read_text)",
    "plan": """
        def read() -> str: return FILE.read_text()
        def step(ctx: Context) -> str: return ctx.run(Plan("inner", read))""",
}


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Writes a release of the project, starts in its folder and loads its module."""

    def release(name, source, text="old"):
        folder = tmp_path / name
        (folder / "sql").mkdir(parents=True, exist_ok=True)
        (folder / "sql/total.sql").write_text(text)
        (folder / "flow.py").write_text(PRELUDE + textwrap.dedent(source))
        monkeypatch.chdir(folder)
        spec = importlib.util.spec_from_file_location("flow", folder / "flow.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "flow", module)
        spec.loader.exec_module(module)
        return module

    return release


@pytest.fixture
def run(registry):
    def run(flow, key="a", *later, **options):
        plan = Plan("p", Step(flow.step, **{"pure": True, **options}), *later)
        return plan.run(key, registry=registry, mode="resume")

    return run


def outcome(result):
    return result.nodes["step"].state, result["step"]


@pytest.mark.parametrize("source", READERS.values(), ids=READERS)
def test_an_edit_runs_the_step_again_under_any_key(release, run, source):
    flow = release("one", source)
    assert outcome(run(flow, "a")) == ("ran", "old")
    assert outcome(run(flow, "b")) == ("kept", "old")
    flow.FILE.write_text("new")
    assert outcome(run(flow, "c")) == ("ran", "new")
    assert run(flow, "b")["step"] == "new"


@pytest.mark.parametrize("source", (READERS | INNER).values(), ids=READERS | INNER)
def test_a_new_release_runs_the_step_only_if_its_copy_differs(release, run, source):
    first = release("one", source)
    run(first)
    second = release("two", source)
    first.FILE.write_text("no longer deployed")
    assert outcome(run(second)) == ("kept", "old")
    second.FILE.write_text("old")
    result = run(release("three", source, "new"))
    assert outcome(result) == ("ran", "new")
    assert result.nodes["step"].reason == "file 'total.sql' changed"


def test_a_reused_value_follows_the_project_after_the_old_release_is_gone(release, run, tmp_path):
    run(release("one", PLAIN), "a")
    flow = release("two", PLAIN)
    shutil.rmtree(tmp_path / "one")
    assert outcome(run(flow, "b")) == ("kept", "old")
    flow.FILE.write_text("new")
    assert outcome(run(flow, "b")) == ("ran", "new")


@pytest.mark.parametrize(
    "options", [{"timeout": 30}, pytest.param({"isolate": True}, marks=pytest.mark.slow)], ids=str
)
def test_a_step_in_a_thread_or_process_of_its_own_is_heard(release, run, options):
    run(release("one", PLAIN), **options)
    assert outcome(run(release("two", PLAIN), **options)) == ("kept", "old")
    assert outcome(run(release("three", PLAIN, "new"), **options)) == ("ran", "new")


@pytest.mark.parametrize(
    "loader",
    [
        "@functools.cache\ndef load(): return FILE.read_text()",
        "T = jinja2.Environment(loader=jinja2.FileSystemLoader(HERE))\n"
        "def load(): return T.get_template('sql/total.sql').render()",
    ],
    ids=["function", "template"],
)
def test_a_file_that_an_earlier_key_has_cached_counts_for_later_ones(release, run, loader):
    source = loader + "\ndef step(ctx: Context) -> str: return load() + ctx.key"
    flow = release("one", source)
    assert [run(flow, key)["step"] for key in "ab"] == ["olda", "oldb"]
    assert outcome(run(release("two", source), "b")) == ("kept", "oldb")
    assert outcome(run(release("three", source, "new"), "b")) == ("ran", "newb")


def test_creating_a_file_that_the_step_did_without_runs_it_again(release, run):
    source = """
        def step() -> str:
            try: return (HERE / "override.txt").read_text()
            except FileNotFoundError: return "default"
    """
    flow = release("one", source)
    assert [outcome(run(flow)) for _ in "12"] == [("ran", "default"), ("kept", "default")]
    (flow.HERE / "override.txt").write_text("mine")
    assert outcome(run(flow)) == ("ran", "mine")


def test_an_edit_makes_a_paused_key_due(release, run, registry):
    flow = release("one", PLAIN)
    run(flow, "a", Approval("ok"))
    assert due(registry, "p") == []
    flow.FILE.write_text("new")
    os.utime(flow.FILE, (1, 1))  # Its writer has long finished.
    assert [wake.key for wake in due(registry, "p")] == ["a"]


def test_a_step_that_is_not_pure_records_nothing(release, run):
    flow = release("one", PLAIN)
    run(flow, pure=False)
    flow.FILE.write_text("new")
    assert outcome(run(flow, pure=False)) == ("kept", "old")


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("out.txt", "path.write_text('x'); path.read_text()"),
        ("count.txt", "path.write_text(path.read_text() + 'x')"),
        ("out.txt", "FILE.rename(path); path.read_text()"),
        (".env", "path.read_text()"),
        ("env/site-packages/vendor/table.csv", "path.read_text()"),
        ("../elsewhere.csv", "path.resolve().read_text()"),
        ("helper.py", "SourceFileLoader('helper', str(path)).get_code('helper')"),
    ],
)
def test_what_is_not_the_projects_input_is_not_recorded(release, run, name, body):
    source = f"""
        from importlib.machinery import SourceFileLoader
        path = HERE / {name!r}
        def step() -> str: {body}; return "done"
    """
    flow = release("one", source)
    flow.path.parent.mkdir(parents=True, exist_ok=True)
    flow.path.write_text("1")
    assert run(flow).status == "done"
    flow.path.write_text("22")
    assert outcome(run(flow)) == ("kept", "done")


def test_a_file_that_changes_while_the_step_runs_does_not_pause_it(release, run):
    source = """
        def step() -> str:
            text = FILE.read_text()
            os.truncate(FILE, 1)
            return text
    """
    flow = release("one", source)
    assert [outcome(run(flow)) for _ in "123"] == [("ran", "old"), ("ran", "o"), ("kept", "o")]


def test_an_approval_outlives_an_edit_that_leaves_the_value(release, run):
    source = "def step() -> str: return FILE.read_text().partition('#')[0]"
    (request,) = run(release("one", source), "a", Approval("ok")).pending
    request.approve(by="ada")
    result = run(release("two", source, "old# why"), "a", Approval("ok"))
    assert (outcome(result), result.status) == (("ran", "old"), "done")
    assert run(release("three", source, "new"), "a", Approval("ok")).status == "paused"


def test_an_approval_covers_a_file_whose_name_is_passed_on(release, run):
    flow = release("one", "def step() -> str: return FILE.read_text() and str(FILE)")
    (request,) = run(flow, "a", Approval("ok")).pending
    request.approve(by="ada")
    assert run(flow, "a", Approval("ok")).status == "done"
    flow.FILE.write_text("new")
    assert run(flow, "a", Approval("ok")).status == "paused"


def test_a_settled_file_is_read_once_until_it_is_written(tmp_path, registry, monkeypatch):
    (path := tmp_path / "prompt.txt").write_text("old")
    monkeypatch.setattr(contents, "_SETTLED_SECONDS", -1)
    before = contents.content_hash(str(path), registry)
    with monkeypatch.context() as patch:
        patch.setattr(contents, "blake3", None)
        assert contents.content_hash(str(path), registry) == before
    path.write_text("longer")
    assert contents.content_hash(str(path), registry) != before
