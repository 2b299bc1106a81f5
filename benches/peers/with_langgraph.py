"""Usage: with_langgraph.py chain|fan STEP_COUNT. Runs the commands in LangGraph, with checkpoints in SQLite."""

import subprocess
import sys
import uuid
from typing import TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph


class State(TypedDict):
    name: str


def run_command(state: State) -> None:
    subprocess.run(["sh", "-c", "true"], check=True)


shape = sys.argv[1]
step_count = int(sys.argv[2])
graph = StateGraph(State)
for index in range(step_count):
    graph.add_node(f"s{index}", run_command)
    graph.add_edge(f"s{index - 1}" if shape == "chain" and index else START, f"s{index}")
with SqliteSaver.from_conn_string("langgraph.db") as saver:
    thread = {"thread_id": uuid.uuid4().hex}
    config = {"configurable": thread, "recursion_limit": step_count + 10, "max_concurrency": 2}
    graph.compile(checkpointer=saver).invoke({"name": "bench"}, config)
