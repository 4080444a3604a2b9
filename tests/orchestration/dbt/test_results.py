from lazy_dagster.orchestration.dbt.graph import Graph
from lazy_dagster.orchestration.dbt.results import results_of

# Each node's kind, its parents, and the node that it is attached to.
NODES = {
    "orders": ("model", [], None),
    "customers": ("model", [], None),
    "revenue": ("model", ["orders"], None),
    "unrelated": ("model", [], None),
    "known_customer": ("test", ["orders", "customers"], "orders"),
    "unique_customer": ("test", ["customers"], "customers"),
}
COMMON = {"package_name": "shop", "config": {}}
GRAPH = Graph(
    {
        "sources": {},
        "parent_map": {id: parents for id, (_, parents, _) in NODES.items()},
        "nodes": {
            id: {"name": id, "resource_type": kind, "attached_node": to, **COMMON}
            for id, (kind, _, to) in NODES.items()
        },
    }
)


def failed(**statuses):
    """What fails in a build of `revenue`, where dbt reports success unless `statuses` differs."""
    needed = GRAPH.needed_for(["revenue"])
    blank = {"message": None, "failures": None, "execution_time": 0}
    ran = {id: blank | {"status": statuses.get(id, "success")} for id in needed}
    results = results_of(GRAPH, ran, {id: [] for id in needed})
    return {id for id, result in results.items() if result.failed}


def test_a_selection_brings_what_its_tests_read_and_their_tests():
    assert GRAPH.needed_for(["revenue"]) == NODES.keys() - {"unrelated"}


def test_a_test_that_did_not_pass_fails_its_model_and_the_descendants():
    for status in ("fail", "error", "skipped", "some new status"):
        assert failed(known_customer=status) == {"known_customer", "orders", "revenue"}


def test_a_warning_holds_nothing_back():
    assert failed(known_customer="warn") == set()
