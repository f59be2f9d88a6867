"""Asks LangChain's chat model at the URL that is given, streamed and not, with its default settings."""

import sys

from langchain_openai import ChatOpenAI

model = ChatOpenAI(
    model="gpt-mini", base_url=sys.argv[1], api_key="none", default_headers={"x-tenant-id": "acme"}
)
print(model.invoke("What is a weir?").content)
print("".join(chunk.content for chunk in model.stream("What is a weir?")))
