"""langmem's tools and its memory manager on the store."""

# ruff: noqa: E402
import json

import pytest

from support.packages import require

require("langmem")

from langmem import (
    create_manage_memory_tool,
    create_memory_store_manager,
    create_search_memory_tool,
)

from statekeep_adapters.langgraph import StatekeepStore
from support.embedders import Topics
from support.scripted import Scripted, call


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


@pytest.mark.parametrize("embed", [None, Topics()])
def test_the_manager_shows_the_model_what_it_knows_and_stores_what_is_new(sqlite_uri, embed):
    with StatekeepStore(sqlite_uri, index=embed and {"dims": 3, "embed": embed}) as store:

        def hear(said, learned):
            model = Scripted(messages=iter([call("Memory", content=learned)]))
            manager = create_memory_store_manager(model, namespace=("ann",), store=store)
            manager.invoke({"messages": [{"role": "user", "content": said}]})
            return str(model.prompts)

        hear("I have a kitten", "Has a kitten called Miso")
        for number in range(6):
            hear("I like coffee", f"Drinks coffee number {number}")
        prompts = hear("The kitten is ill", "Sees a vet")
        assert ("called Miso" in prompts, prompts.count("Drinks coffee")) == (True, 4)
        [found] = store.search(("ann",), query="vet", limit=1)
        assert found.value == {"kind": "Memory", "content": {"content": "Sees a vet"}}
