"""langmem's tools on the store."""

# ruff: noqa: E402
import json

import pytest

from support.packages import require

require("langmem")

from langmem import create_manage_memory_tool, create_search_memory_tool

from statekeep_adapters.langgraph import StatekeepStore
from support.embedders import Topics


@pytest.mark.parametrize(("embed", "query"), [(None, "kittens"), (Topics(), "cat")])
def test_the_tools_save_find_and_delete(sqlite_uri, embed, query):
    with StatekeepStore(sqlite_uri, index=embed and {"dims": 3, "embed": embed}) as store:
        manage = create_manage_memory_tool(("ann",), store=store)
        search = create_search_memory_tool(("ann",), store=store)
        for content in ("Has a kitten", "Drinks coffee"):
            manage.invoke({"content": content})
        [found] = json.loads(search.invoke({"query": query, "limit": 1}))
        assert found["value"] == {"content": "Has a kitten"}
        manage.invoke({"action": "delete", "id": found["key"]})
        assert "kitten" not in search.invoke({"query": query})
