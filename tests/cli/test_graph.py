import re

from lazy_dagster import Approval, Fallback, Loop, Map, Parallel, Plan, Route, Step, from_artifact
from lazy_dagster.plan.mermaid import mermaid


def start() -> int:
    return 1


def same(number: int) -> int:
    return number


def compare(start: int, past: list[int]) -> int:
    return start


def named(name):
    return Step(same, name)


def arrows(source):
    """The chart's arrows, with labels in place of ids."""
    labels = dict(re.findall(r'(n\d+) ?[\[({]+"(.*)"', source))
    found = (line.strip() for line in source.splitlines() if "->" in line)
    return {re.sub(r"\bn\d+\b", lambda id: labels[id[0]], line) for line in found}


def test_graph_draws_a_route(cli):
    assert arrows(cli("graph plans:fx").out) >= {
        "rates --> is_high",
        'which? -->|"True"| explain',
        "shrug --> commentary",
        "rates -.-> explain",
    }


def test_every_kind_of_node_is_drawn():
    plan = Plan(
        "p",
        start,
        Fallback(named("first"), named("second"), name="either"),
        Loop(Plan("round", named("a"), named("b")), until=lambda b: True, name="again"),
        Approval("gate", on_reject=named("sorry")),
        Parallel(named("left"), named("right"), name="both"),
        Map(named("one"), over=[1], name="each"),
        Step(compare, inputs={"past": from_artifact("other/step", window=3)}),
    )
    source = mermaid(plan.wiring)
    assert source.count("subgraph") == len(re.findall(r"^ +end$", source, re.M)) == 5
    assert arrows(source) >= {
        'first -->|"fails"| second',
        "a --> b",
        "again: up to 10 rounds --> gate",
        'gate -->|"rejected"| sorry',
        "both: together --> each: each item",
        'other/step -.->|"last 3"| compare',
        "start -.-> compare",
    }


def test_a_label_is_never_markup():
    def pick(number: int) -> str:
        return ""

    label = '"] --> x\n<script>`a`#35; %%{init}%% fa:fa-bomb'
    plan = Plan("p", start, Route(pick, {label: named("end")}, default=named("other")))
    (line,) = (line for line in mermaid(plan.wiring).splitlines() if "script" in line)
    caption = re.fullmatch(r' +n\d+ -->\|"([^"<>`%]*)"\| n\d+', line)[1]
    assert re.sub(r"#(\d+);", lambda entity: chr(int(entity[1])), caption) == label
