"""A planner, a worker and a critic, each on its own route. Run standin with config/roles.toml first."""

import os
import sys

from openai import OpenAI

client = OpenAI(base_url=os.environ.get("STANDIN_URL", "http://127.0.0.1:8000") + "/v1", api_key="unused")


def ask(role: str, brief: str, *papers: str) -> str:
    """The role is only a model name here. standin's config decides which models play it."""
    messages = [{"role": "system", "content": brief}, {"role": "user", "content": "\n\n---\n\n".join(papers)}]
    response = client.chat.completions.with_raw_response.create(model=role, messages=messages)
    print(f"{role}: {response.headers['x-served-model']}", file=sys.stderr)
    return response.parse().choices[0].message.content or ""


task = " ".join(sys.argv[1:]) or "Write a function that counts the words in a text."
plan = ask("planner", "Plan this task in a few numbered steps.", task)
draft = ask("worker", "Do the task by the plan.", task, plan)
review = ask("critic", "Reply APPROVED if the draft does the task. Otherwise say what must change.", task, draft)
print(draft if review.startswith("APPROVED") else ask("worker", "Revise the draft as asked.", task, draft, review))
