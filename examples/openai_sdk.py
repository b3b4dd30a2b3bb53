"""Streams an answer through standin. Needs `pip install openai`, and `standin` or `standin demo --serve` running."""

import os

from openai import OpenAI

client = OpenAI(base_url=os.environ.get("STANDIN_URL", "http://127.0.0.1:8000") + "/v1", api_key="unused")
stream = client.chat.completions.create(
    model="default",
    messages=[{"role": "user", "content": "Write a function that counts the words in a text."}],
    stream=True,
)
# If the answer cannot be completed, this loop raises. It never just stops.
for chunk in stream:
    print(chunk.choices[0].delta.content or "", end="", flush=True)
print(f"\n\nBegun by {stream.response.headers['x-served-model']}")
