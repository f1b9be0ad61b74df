"""A program that takes turns with the real SDK, and prints what came of them as JSON."""

import asyncio
import json
import os
import sys
from pathlib import Path

from claude_agent_sdk import AgentDefinition, ClaudeAgentOptions, ClaudeSDKClient

from statekeep_adapters.claude_agent import StatekeepSessionStore


async def main(uri, prompts, options):
    counter = AgentDefinition(description="Counts things", prompt="You count.", tools=[])
    options |= {"tools": ["Agent"], "allowed_tools": ["Agent"], "agents": {"counter": counter}}
    found = {"mirror_errors": []}
    async with StatekeepSessionStore(uri) as store:
        options = ClaudeAgentOptions(session_store=store, setting_sources=[], **options)
        async with ClaudeSDKClient(options) as client:
            # A resumed session's files are laid out in a temporary folder.
            found["restored"] = [p.name for p in Path(os.environ["TMPDIR"]).glob("**/subagents/*")]
            for prompt in prompts:
                await client.query(prompt)
                async for message in client.receive_response():
                    if getattr(message, "subtype", None) == "mirror_error":
                        found["mirror_errors"].append(message.error)
    print(json.dumps(found | {"session_id": message.session_id, "result": message.result}))


if __name__ == "__main__":
    asyncio.run(main(*json.loads(sys.argv[1])))
