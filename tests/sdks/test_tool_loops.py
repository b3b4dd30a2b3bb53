"""Each official SDK's stream helper runs a three-turn tool loop, whose middle turn is served across protocols."""

import itertools
import json

import anthropic
import openai
import pytest
from conftest import CITIES, CLOSING, add_responses, daemon

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}


def openai_turn(address, model, messages):
    client = openai.OpenAI(base_url=f"http://{address}/v1", api_key="unused", max_retries=0)
    tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
    options = {"include_usage": True}
    with client.chat.completions.stream(model=model, messages=messages, tools=tools, stream_options=options) as stream:
        completion = stream.get_final_completion()
    message = completion.choices[0].message
    calls = message.tool_calls or []
    assert message.role == "assistant" and completion.usage.prompt_tokens > 0
    assert completion.choices[0].finish_reason == ("tool_calls" if calls else "stop")
    messages += [message.to_dict(), *({"role": "tool", "tool_call_id": call.id, "content": "mild"} for call in calls)]
    return message.content, [json.loads(call.function.arguments)["city"] for call in calls]


def anthropic_turn(address, model, messages):
    client = anthropic.Anthropic(base_url=f"http://{address}", api_key="unused", max_retries=0)
    tools = [{"name": "weather", "input_schema": SCHEMA}]
    with client.messages.stream(model=model, messages=messages, tools=tools, max_tokens=500) as stream:
        message = stream.get_final_message()
    calls = [block for block in message.content if block.type == "tool_use"]
    assert message.usage.input_tokens > 0 and message.stop_reason == ("tool_use" if calls else "end_turn")
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "mild"} for call in calls]
    messages += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]
    return "".join(b.text for b in message.content if b.type == "text"), [call.input["city"] for call in calls]


def responses_turn(address, model, items):
    client = openai.OpenAI(base_url=f"http://{address}/v1", api_key="unused", max_retries=0)
    tools = [{"type": "function", "name": "weather", "parameters": SCHEMA, "strict": False}]
    with client.responses.stream(model=model, input=items, tools=tools) as stream:
        response = stream.get_final_response()
    calls = [item for item in response.output if item.type == "function_call"]
    assert response.status == "completed" and response.usage.input_tokens > 0
    items += [item.to_dict() for item in response.output]
    items += [{"type": "function_call_output", "call_id": call.call_id, "output": "mild"} for call in calls]
    return response.output_text, [json.loads(call.arguments)["city"] for call in calls]


@pytest.mark.parametrize("fault", [529, "cut"])
@pytest.mark.parametrize(("primary", "fallback"), list(itertools.permutations(["openai", "anthropic", "responses"], 2)))
@pytest.mark.parametrize("turn", [openai_turn, anthropic_turn, responses_turn])
def test_a_tool_loop_survives_a_failover(provider, config, turn, primary, fallback, fault):
    messages = [{"role": "user", "content": "Which city is the warmest?"}]
    add_responses(config, primary, fallback)
    with daemon(config) as address:
        assert turn(address, "pair", messages) == ("On it.", CITIES[0])
        provider.faults[primary] = fault
        assert turn(address, "pair", messages) == ("On it.", CITIES[1])
        assert provider.asked[-1] == fallback
        provider.faults.clear()
        assert turn(address, "pair", messages) == (CLOSING, [])
        assert provider.asked[-1] == primary


@pytest.mark.parametrize(
    ("turn", "error"),
    [(openai_turn, openai.APIError), (anthropic_turn, anthropic.APIError), (responses_turn, openai.APIError)],
)
def test_a_stream_that_cannot_be_rescued_raises(provider, config, turn, error):
    provider.faults.update(openai="cut", anthropic=503)
    with daemon(config) as address, pytest.raises(error, match="No model could answer"):
        turn(address, "openai", [{"role": "user", "content": "Which city is the warmest?"}])
