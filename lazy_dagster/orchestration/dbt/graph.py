"""A manifest as a graph: which nodes are artifacts, and which tests guard which nodes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

Node = Mapping[str, Any]
_BUILT = ("model", "seed", "snapshot", "function")
_TESTS = ("test", "unit_test")


def meta(node: Node) -> dict[str, Any]:
    """A node's `meta`, wherever it was set."""
    return {**node.get("source_meta", {}), **node.get("meta", {}), **node["config"].get("meta", {})}


def asset_name(node: Node) -> str:
    """`source/table` or `project/model`, unless `meta` says otherwise. Its parts are the key."""
    if key := meta(node).get("dagster", {}).get("asset_key"):
        return key if isinstance(key, str) else "/".join(key)
    if node["resource_type"] == "source":
        return source_artifact(node)
    return f"{node['package_name']}/{node['alias' if node.get('version') else 'name']}"


def in_registry(source: Node) -> bool:
    """Whether a source is an artifact. Any other is left to dbt."""
    return bool(meta(source).get("registry") or meta(source).get("artifact"))


def source_artifact(source: Node) -> str:
    """The name in the registry that a source reads."""
    return str(meta(source).get("artifact") or f"{source['source_name']}/{source['name']}")


class Graph:
    """`models` also holds seeds and snapshots. `sources` are only those in the registry."""

    def __init__(self, manifest: Mapping[str, Any]) -> None:
        self.nodes: dict[str, Node] = {
            **manifest["nodes"],
            **manifest["sources"],
            **manifest.get("unit_tests", {}),
        }
        self._parents: Mapping[str, list[str]] = manifest["parent_map"]
        kinds = {id: node["resource_type"] for id, node in self.nodes.items()}
        self.models = {
            id
            for id, kind in kinds.items()
            if kind in _BUILT and self.nodes[id]["config"].get("materialized") != "ephemeral"
        }
        self.published = {id for id in self.models if meta(self.nodes[id]).get("publish")}
        self.tests = {id for id, kind in kinds.items() if kind in _TESTS}
        self.sources = {id for id, source in manifest["sources"].items() if in_registry(source)}
        self._guards = defaultdict(set)
        for test in self.tests:
            for subject in self.subjects(test):
                self._guards[subject].add(test)

    def subjects(self, test: str) -> list[str]:
        """The node that a test is attached to; for a test in SQL of its own, all that it reads."""
        attached = self.nodes[test].get("attached_node")
        return [attached] if attached else self._parents[test]

    def upstream(self, ids: Iterable[str]) -> set[str]:
        """These nodes and all that they are made from."""
        found, waiting = set(), list(ids)
        while waiting:
            if (id := waiting.pop()) not in found:
                found.add(id)
                waiting += self._parents.get(id, ())
        return found

    def first_reader(self, source: str) -> str:
        """Of the models that are made from a source, the one that is made from the least."""
        made_from = {id: self.upstream([id]) for id in self.models}
        return min((len(nodes), id) for id, nodes in made_from.items() if source in nodes)[1]

    def artifacts(self, ids: Iterable[str]) -> set[str]:
        """The names in the registry that these nodes are made from."""
        return {source_artifact(self.nodes[id]) for id in self.upstream(ids) & self.sources}

    def guards(self, ids: Iterable[str]) -> set[str]:
        """The tests of these nodes and of all that they are made from."""
        return {test for id in self.upstream(ids) for test in self._guards[id]}

    def needed_for(self, ids: Iterable[str]) -> set[str]:
        """These nodes, their guards, and whatever must be built before either can run."""
        needed = self.upstream(ids)
        # A guard may read further models, which have guards of their own.
        while unmet := self.guards(needed) - needed:
            needed |= self.upstream(unmet)
        return needed

    def named(self, name: str) -> set[str]:
        """The models that have this name in dbt or in the registry."""
        nodes = self.nodes
        return {id for id in self.models if name in (nodes[id]["name"], asset_name(nodes[id]))}

    def selector(self, id: str) -> str:
        """How dbt's `--select` names a node."""
        node = self.nodes[id]
        if node["resource_type"] == "source":
            return f"source:{node['package_name']}.{node['source_name']}.{node['name']}"
        return f"fqn:{'.'.join(node['fqn'])},resource_type:{node['resource_type']}"

    def relation(self, id: str) -> tuple[str, str, str]:
        """The database, schema and name of a node's table or view."""
        node = self.nodes[id]
        return node["database"], node["schema"], node.get("identifier") or node["alias"]
