"""Use each feature of the server through the official client: openai_client.py URL

The server has the key `secret` and the template of tests/e2e/server.rs. Its model may be nonsense.
"""

import json
import sys
from typing import Literal

import openai
import pydantic

client = openai.OpenAI(base_url=f"{sys.argv[1]}/v1", api_key="secret", max_retries=0)
MODEL = client.models.list().data[0].id
ASK = {"model": MODEL, "messages": [{"role": "user", "content": "Hello"}], "seed": 4, "temperature": 1}
chat = client.chat.completions


class Wind(pydantic.BaseModel):
    side: Literal["north", "south"]


class Weather(pydantic.BaseModel):
    sunny: bool
    wind: Wind


def streams_equal_whole_answers() -> None:
    options = ASK | {"max_completion_tokens": 30, "logprobs": True, "top_logprobs": 3}
    whole = chat.create(**options)
    *chunks, last = chat.create(**options, stream=True, stream_options={"include_usage": True})
    choices, choice = [chunk.choices[0] for chunk in chunks], whole.choices[0]
    assert "".join(each.delta.content or "" for each in choices) == choice.message.content
    assert [entry for each in choices if each.logprobs for entry in each.logprobs.content] == choice.logprobs.content
    assert choices[0].delta.role == "assistant" and choices[-1].finish_reason == choice.finish_reason == "length"
    assert not last.choices and last.usage.completion_tokens == whole.usage.completion_tokens == 30
    assert 0 < last.usage.prompt_tokens_details.cached_tokens < last.usage.prompt_tokens
    assert all(len(entry.top_logprobs) == 3 for entry in choice.logprobs.content)

    parts = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]
    stop = choice.message.content[8:11]
    cut = chat.create(**ASK | {"messages": parts}, stop=[stop], max_tokens=30).choices[0]
    assert (cut.message.content, cut.finish_reason) == (choice.message.content.partition(stop)[0], "stop")


def completions_work() -> None:
    options = {"model": MODEL, "prompt": "Once", "max_tokens": 9, "seed": 1, "logprobs": 2}
    choice = client.completions.create(**options).choices[0]
    assert "".join(chunk.choices[0].text for chunk in client.completions.create(**options, stream=True)) == choice.text
    assert len(choice.logprobs.tokens) == len(choice.logprobs.token_logprobs) == 9
    assert client.models.retrieve(MODEL).id == MODEL


def answers_follow_a_schema() -> None:
    assert isinstance(chat.parse(**ASK, response_format=Weather).choices[0].message.parsed, Weather)


def tools_are_called_and_answered() -> None:
    tools = [openai.pydantic_function_tool(Weather), openai.pydantic_function_tool(Wind)]
    options = ASK | {"tools": tools, "tool_choice": {"type": "function", "function": {"name": "Weather"}}}
    choice = chat.create(**options).choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content, call.function.name) == ("tool_calls", None, "Weather")
    Weather(**json.loads(call.function.arguments))
    with chat.stream(**options) as stream:
        (streamed,) = stream.get_final_completion().choices[0].message.tool_calls
    assert streamed.function.arguments == call.function.arguments

    result = {"role": "tool", "tool_call_id": call.id, "content": "fine"}
    later = chat.create(**ASK | {"messages": [*ASK["messages"], choice.message, result]}, tools=tools, max_tokens=3)
    assert later.usage.prompt_tokens > len(call.function.arguments) // 2


def reasoning_is_set_apart() -> None:
    ends = dict.fromkeys(["0", "2", "311"], -100)  # of the answer and of the thought
    message = chat.create(**ASK, reasoning_effort="high", max_tokens=12, logit_bias=ends).choices[0].message
    assert message.reasoning_content and not message.content


def errors_have_their_classes() -> None:
    stranger = client.with_options(api_key="wrong")
    for attempt, kind, code in [
        (stranger.models.list, openai.AuthenticationError, "invalid_api_key"),
        (
            lambda: client.completions.create(model=MODEL, prompt="\x01" * 9999),
            openai.BadRequestError,
            "context_length_exceeded",
        ),
    ]:
        try:
            attempt()
        except kind as error:
            assert error.code == code
        else:
            raise AssertionError(code)


streams_equal_whole_answers()
completions_work()
answers_follow_a_schema()
tools_are_called_and_answered()
reasoning_is_set_apart()
errors_have_their_classes()
