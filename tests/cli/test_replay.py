import pytest

SOURCE = """
from lazy_dagster import Context, Plan, Route
from lazy_dagster.testing.agents import MockAgent

def move(ctx: Context) -> int:
    return ctx.date.day

def flagged(move: int, threshold: float = 5) -> bool:
    return move >= threshold

def always(move: int) -> bool:
    return True

def broken(move: int) -> bool:
    raise OSError("no [bold]feed")

def explain(move: int) -> str:
    return "unusual"

def note(move: int) -> str:
    return "usual"

plan = Plan("review", move, Route(flagged, {True: explain, False: note}, name="commentary"))
chat = Plan("chat", MockAgent(lambda _: "hello", name="greeter", input=None))
"""
RANGE = "review.py:plan --from 2015-01-01 --to 2015-01-06"


@pytest.fixture(autouse=True)
def history(cli, project):
    (project / "review.py").write_text(SOURCE)
    assert cli("run review.py:plan --from 2015-01-02 --to 2015-01-06").code == 0


def test_a_range_shows_the_keys_that_change_and_moves_no_head(cli, home):
    ran = cli(f"replay {RANGE} --set flagged.threshold=4")
    assert ran.code == 0
    assert [" ".join(line.split()) for line in ran.out.splitlines()] == [
        "review [2015-01-04] pass 1",
        "route commentary False → True",
        "value flagged False → True",
        "value commentary 'usual' → 'unusual'",
        "",
        "1 of 5 keys changed: 1 changed route.",
    ]
    assert "1 of the 6 keys never ran" in ran.err
    assert home.load("review/commentary", "2015-01-04") == "usual"


def test_json_names_before_and_after(cli):
    ran = cli("replay review:plan -k 2015-01-02 --pass 1 --replace flagged=review:always --json")
    (day,) = ran.json
    assert (day["key"], day["pass"], day["changed"]) == ("2015-01-02", 1, True)
    assert day["routes"] == {"commentary": {"before": "False", "after": "True"}}
    assert day["cost"]["after"]["usd"] == 0


def test_a_new_failure_exits_1_with_the_users_traceback(cli):
    ran = cli("replay review:plan -k 2015-01-02 --replace flagged=review:broken")
    assert ran.code == 1
    assert "done → failed: OSError: no [bold]feed" in ran.out and "in broken" in ran.err


def test_an_agents_prompt_comes_from_a_file(cli, project):
    cli("run review:chat -k a")
    (project / "prompt.txt").write_text("Be brief.")
    (day,) = cli("replay review:chat -k a --set greeter.instructions=@prompt.txt --json").json
    assert (day["ran"], day["spent"]["input_tokens"]) == (["greeter"], 100)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (RANGE, "Say what to change"),
        (f"{RANGE} --set flagged.treshold=4", "Did you mean 'threshold'"),
        (f"{RANGE} --set flagged.move=4", "flagged has no 'move' to set"),
        (f"{RANGE} --set flaged.threshold=4", "Did you mean 'flagged'"),
        (f"{RANGE} --set flagged.threshold=high", "--set flagged.threshold does not fit float"),
        (f"{RANGE} --set flagged", "--set takes STEP.NAME=VALUE"),
        (f"{RANGE} --replace flagged=always", "--replace takes NODE=MODULE:NAME"),
        (f"{RANGE} --replace flagged=review:allways", "Did you mean 'always'"),
        (f"{RANGE} --replace nothing=review:always", "no node of this name"),
        (f"{RANGE} --replace note=review:always --pass 2", "has passes 1 to 1, not 2"),
        ("review:plan -k 2016-01-01 --set flagged.threshold=4", "has never run"),
        ("review:plan --from 2016-01-01 --to 2016-01-02 --set flagged.threshold=4", "run no key"),
    ],
)
def test_a_mistake_is_one_clear_error(cli, arguments, message):
    ran = cli(f"replay {arguments}")
    assert ran.code == 1
    assert message in ran.err and "Traceback" not in ran.err
