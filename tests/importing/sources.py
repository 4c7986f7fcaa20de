"""A database of LangGraph's own saver and store, which the tests' graphs run on."""

import contextlib
import sqlite3
import uuid

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import SqliteStore

from tests.importing import graphs


def saying(text):
    return {"messages": [{"role": "user", "content": text}]}


class Thread:
    def __init__(self, saver, agent, id, configurable):
        self.id = id
        self.graph = getattr(graphs, agent).copy({"checkpointer": saver})
        self.config = {"configurable": {"thread_id": id, "graph_id": agent} | configurable}

    def run(self, *inputs):
        for input in inputs:
            self.graph.invoke(input, self.config)
        return self

    def state(self):
        return self.graph.get_state(self.config, subgraphs=True)

    def history(self):
        return list(self.graph.get_state_history(self.config))

    def calls(self, name):
        return graphs.CALLS[self.id, name]


class Source:
    """Its saver and its store make their tables when they are first asked for."""

    def __init__(self, url, stack):
        self.url = url
        self.is_sqlite = not url.startswith("postgresql")
        self._stack = stack
        self._opened = {}

    @property
    def saver(self):
        return self._open(SqliteSaver if self.is_sqlite else PostgresSaver)

    @property
    def store(self):
        return self._open(SqliteStore if self.is_sqlite else PostgresStore)

    def thread(self, agent, id=None, **configurable):
        return Thread(self.saver, agent, id or str(uuid.uuid4()), configurable)

    def execute(self, statement):
        connect = sqlite3.connect if self.is_sqlite else psycopg.connect
        with contextlib.closing(connect(self.url)) as connection:
            connection.execute(statement)
            connection.commit()

    def _open(self, kind):
        if kind not in self._opened:
            self._opened[kind] = self._stack.enter_context(kind.from_conn_string(self.url))
            self._opened[kind].setup()
        return self._opened[kind]
