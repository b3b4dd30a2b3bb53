"""The official MCP client against `standin mcp`."""

import asyncio
from contextlib import asynccontextmanager, nullcontext

import pytest
from conftest import BINARY, CLOSING, daemon
from mcp import ClientSession, StdioServerParameters, stdio_client


@asynccontextmanager
async def session(config, address="127.0.0.1:0"):
    server = StdioServerParameters(command=BINARY, args=["mcp", "--config", str(config), "--listen", address])
    async with stdio_client(server) as streams, ClientSession(*streams) as client:
        await client.initialize()
        yield client


@pytest.mark.parametrize("with_daemon", [False, True])
def test_every_tool_answers_while_the_primary_is_rate_limited(provider, config, with_daemon):
    async def use(address):
        async with session(config, address) as client:
            tools = (await client.list_tools()).tools
            assert {tool.name for tool in tools} == {"code_assist", "smart_complete", "plan_draft_review", "status"}
            assert all(tool.description and tool.input_schema and tool.output_schema for tool in tools)

            assist = next(tool.input_schema for tool in tools if tool.name == "code_assist")
            assert (assist["required"], assist["properties"]["max_tokens"]["maximum"]) == (["prompt"], 8192)

            hard = (await client.call_tool("code_assist", {"prompt": "Find the deadlock"})).structured_content
            assert (hard["content"], hard["model_used"], hard["usage"]["total_tokens"]) == (CLOSING, "anthropic", 90)
            assert "hard keyword deadlock" in hard["reason"]
            named = (await client.call_tool("smart_complete", {"prompt": "Hi", "model": "openai"})).structured_content
            assert (named["model_used"], named["fell_back"]) == ("anthropic", True)

            heard = []

            async def progress(_done, _total, message):
                heard.append(message)

            piped = await client.call_tool("plan_draft_review", {"task": "Hi"}, progress_callback=progress)
            stages = piped.structured_content["stages"]
            assert [stage["stage"] for stage in stages] == heard == ["plan", "draft", "review", "revision"]
            assert stages[0]["cost_usd"] == 0.00011

            async with asyncio.timeout(60):
                status = {"models": [{}, {"requests_today": 0}]}
                while status["models"][1]["requests_today"] < 6:
                    status = (await client.call_tool("status", {})).structured_content
            assert (status["models"][0]["state"], status["spent_today_usd"]) == ("resting", 0.00066)

    provider.faults["openai"] = 429
    with daemon(config) if with_daemon else nullcontext("127.0.0.1:0") as address:
        asyncio.run(use(address))
        if with_daemon:
            # A new process knows of the rest, which only the daemon can have told it.
            asyncio.run(expect_a_rest(config, address))


async def expect_a_rest(config, address):
    async with session(config, address) as client:
        assert (await client.call_tool("status", {})).structured_content["status"] == "degraded"


def test_mistakes_and_failures_are_tool_errors(provider, config):
    async def use():
        async with session(config) as client:
            provider.faults.update(openai=503, anthropic=503)
            for tool, arguments, says in [
                ("code_assist", {"prompt": "Hi", "max_tokens": 9}, "from 64 to 8192"),
                ("code_assist", {"prompt": " "}, "empty"),
                ("code_assist", {}, "prompt"),
                ("code_assist", {"prompt": "Hi", "tool_call_depth": -1}, "tool_call_depth"),
                ("smart_complete", {"prompt": 7}, "prompt"),
                ("smart_complete", {"prompt": "Hi"}, "No model could answer"),
                ("plan_draft_review", {"task": "Hi"}, "The plan stage failed"),
            ]:
                result = await client.call_tool(tool, arguments)
                assert result.is_error and says in result.content[0].text
            provider.faults.clear()
            assert not (await client.call_tool("smart_complete", {"prompt": "Hi"})).is_error

    asyncio.run(use())


def test_calls_overlap_and_cancelling_one_ends_its_upstream_call(provider, config):
    async def use():
        async with session(config) as client:
            stuck = asyncio.create_task(client.call_tool("smart_complete", {"prompt": "Hi", "model": "openai"}))
            assert await asyncio.to_thread(provider.is_waiting.wait, 30)
            assert not (await client.call_tool("smart_complete", {"prompt": "Hi", "model": "anthropic"})).is_error
            stuck.cancel()
            assert await asyncio.to_thread(provider.was_left.wait, 30)

    provider.faults["openai"] = "silence"
    asyncio.run(use())
