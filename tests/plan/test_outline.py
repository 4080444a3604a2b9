"""The assets and the lineage that a plan shows."""

from lazy_dagster import (
    Approval,
    AtMostOnce,
    Map,
    Parallel,
    Plan,
    Route,
    Step,
    from_artifact,
    from_resource,
)


# fmt: off
def rates() -> list[int]:
    """The day's rates."""
def is_urgent(rates: list[int]) -> bool: ...
def explain(rates: list[int]) -> str: ...
def note() -> str: ...
def square(x: int) -> int: ...
def book(commentary: str, ledger: object) -> int: ...
def history(past: list[int]) -> int: ...
def present(value) -> bool: ...
# fmt: on


PLAN = Plan(
    "fx",
    Step(rates, produces="market/rates"),
    Route(is_urgent, {True: explain, False: note}, name="commentary"),
    Plan("sums", Map(square, over="rates", name="squares"), outer=["rates"]),
    Approval("sign_off"),
    Step(book, inputs={"ledger": from_resource("ledger")}, effect=AtMostOnce(), pool="bank"),
)


def test_branches_have_assets_but_run_with_their_route():
    assets = PLAN.wiring.assets
    assert PLAN.wiring.selectable == (
        *("rates", "is_urgent", "commentary", "squares", "sign_off", "book"),
    )
    assert assets.keys() - set(PLAN.wiring.selectable) == {"explain", "note"}
    assert (assets["explain"].always, assets["explain"].owner) == (False, "commentary")


def test_an_asset_carries_its_steps_declarations():
    assets = PLAN.wiring.assets
    assert assets["rates"].artifact == "market/rates"
    assert assets["rates"].description == "The day's rates."
    assert (assets["book"].resources, assets["book"].pool) == ({"ledger"}, "bank")


def test_lineage_holds_reads_and_gates():
    assets = PLAN.wiring.assets
    assert set(assets["commentary"].deps) == {"is_urgent", "explain", "note"}
    assert assets["squares"].deps == ("rates",)
    assert set(assets["sign_off"].deps) == {"squares", "commentary"}
    assert assets["book"].deps == ("commentary", "sign_off")


def test_a_blocking_check_is_upstream_of_steps_that_do_not_read_it():
    plan = Plan("p", Step(rates, checks=[present]), note)
    assert plan.wiring.assets["note"].deps == ("rates",)
    assert Plan("p", rates, note).wiring.assets["note"].deps == ()


def test_parallel_nodes_follow_the_same_node():
    assets = Plan("p", rates, Parallel(explain, note, name="both")).wiring.assets
    assert assets["explain"].after == assets["note"].after == ("rates",)
    assert assets["both"].after == ("explain", "note")


def test_a_window_is_part_of_the_code_version():
    def wiring(window):
        step = Step(history, inputs={"past": from_artifact("p/history", window=window)})
        return Plan("p", step).wiring

    assert wiring(2).reads_own_history
    assert not PLAN.wiring.reads_own_history
    versions = [wiring(window).assets["history"].code_version for window in (2, 2, 3)]
    assert versions[0] == versions[1] != versions[2]


def test_a_check_that_reads_earlier_keys_puts_the_keys_in_order():
    def steady(value) -> bool: ...

    steady.reads_history = True
    assert Plan("p", Step(rates, checks=[steady])).wiring.reads_own_history
