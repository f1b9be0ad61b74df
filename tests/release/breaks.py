"""Each deliberate break of a documented name or signature, with words from its changelog entry."""

_ADAPTERS = [
    "adk.StatekeepSessionService",
    "agent_framework.StatekeepCheckpointStorage",
    "agent_framework.StatekeepHistoryProvider",
    "agent_framework.StatekeepSessionStore",
    "agentle.StatekeepConversationStore",
    "agentswarm.StatekeepStore",
    "langgraph.StatekeepSaver",
    "langgraph.StatekeepStore",
    "openai_agents.StatekeepSession",
    "pyagenity.StatekeepCheckpointer",
    "pydantic_ai.StatekeepConversationStore",
]

#: Each is a name, a part of its old signature, and what replaces that. None removes the name.
BREAKS = {
    "Excluded fields and private attributes are no longer stored": [
        (name, ".store_excluded=True", f".store_excluded={today}")
        for today, names in (
            (False, ["statekeep.open", "statekeep.aopen"]),
            (False, ["statekeep.Keep.recreate", "statekeep.Keep.arecreate"]),
            (None, ["statekeep.adapter.adapt"]),
            (None, [f"statekeep_adapters.{name}.__init__" for name in _ADAPTERS]),
        )
        for name in names
    ],
    "`recent_threads(owner=None)` is refused": [
        ("statekeep.Checkpointer.recent_threads", "owner=None", "owner=?"),
        ("statekeep.Checkpointer.arecent_threads", "owner=None", "owner=?"),
    ],
    "10xgraph and PyAgenity keep users apart": [
        (
            "statekeep_adapters.pyagenity.StatekeepCheckpointer.__init__",
            "isolation=False",
            "isolation=True",
        )
    ],
    "`put_indexed`": [("statekeep.backend.StoreBackend.put_indexed", "", None)],
    "`has_catalog`": [("statekeep.adapter.has_catalog", "", None)],
    "`sweep_deleted`": [
        ("statekeep.backend.StoreBackend.sweep_deleted", "", None),
        ("statekeep.backend.CheckpointerBackend.sweep_deleted", "", None),
    ],
    "`scan_deleted`": [("statekeep.backend.StoreBackend.scan_deleted", "", None)],
}
