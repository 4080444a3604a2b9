"""A LangGraph `StateGraph` on its SQLite saver, which is in WAL mode and syncs each commit.

The state holds only the latest value, so that a checkpoint is as small as it can be.
"""

import sqlite3
from contextlib import closing, contextmanager
from typing import Any, TypedDict

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph


class State(TypedDict):
    value: Any


def as_node(step):
    return step.__name__, lambda state: {"value": step(state["value"])}


@contextmanager
def engine(folder, module, steps, pure):
    def run_one(start, resume):
        config = {"configurable": {"thread_id": str(start)}, "recursion_limit": len(steps) + 1}
        return graph.invoke(None if resume else {"value": start}, config, durability="sync")

    with closing(sqlite3.connect(folder / "saver.sqlite", check_same_thread=False)) as connection:
        saver = SqliteSaver(connection, serde=JsonPlusSerializer(pickle_fallback=True))
        saver.setup()
        builder = StateGraph(State).add_sequence(list(map(as_node, steps)))
        graph = builder.add_edge(START, steps[0].__name__).compile(checkpointer=saver)
        yield lambda starts, resume=False: [run_one(start, resume)["value"] for start in starts]
