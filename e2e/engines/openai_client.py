"""Make one call with the official OpenAI client, and print what it yields.

Usage: openai_client.py BASE_URL chat|completions PARAMETERS_AS_JSON

Each line of output is JSON: a chunk, a whole reply, or the client's exception as
{"exception": ..., "message": ...}.
"""

import json
import sys

import openai


def call(base_url: str, api: str, parameters: str) -> None:
    client = openai.OpenAI(base_url=base_url, api_key="none", max_retries=0)
    resource = client.chat.completions if api == "chat" else client.completions
    reply = resource.create(**json.loads(parameters))
    for item in reply if isinstance(reply, openai.Stream) else [reply]:
        print(item.to_json(indent=None), flush=True)


if __name__ == "__main__":
    try:
        call(*sys.argv[1:])
    except openai.APIError as error:
        print(json.dumps({"exception": type(error).__name__, "message": error.message}))
