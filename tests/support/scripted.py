"""A LangChain model that gives the replies of a script."""

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage


class Scripted(GenericFakeChatModel):
    prompts: list = []  # noqa: RUF012 (pydantic copies it)

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *arguments, **options):
        self.prompts.append(messages)
        return super()._generate(messages, *arguments, **options)


def call(tool, **arguments):
    return AIMessage("", tool_calls=[{"name": tool, "args": arguments, "id": repr(arguments)}])
