"""Use the Responses API through the official client, whole and streamed: openai_responses.py URL

The server has the key `secret`, and the model of scripted.py. Each reply is checked against the client's types.
"""

import sys
from typing import Any

import openai
from openai.types.responses import Response
from scripted import CALL, SCHEMA, TEXT, THOUGHT, Forecast, saying

client = openai.OpenAI(base_url=f"{sys.argv[1]}/v1", api_key="secret", max_retries=0, _strict_response_validation=True)
ASK = {"model": "any", "input": "Hello"}
TOOLS = [{"type": "function", "name": "weather", "parameters": SCHEMA, "strict": True}]


def said(response: Response) -> list[tuple[str, str]]:
    return [
        (item.name, item.arguments) if item.type == "function_call" else (item.type, item.content[0].text)
        for item in response.output
    ]


def ask(**options: object) -> tuple[Response, list[Any]]:
    """Give a response and its events, which must say the same."""
    options = ASK | options
    whole = client.responses.create(**options)
    events = list(client.responses.create(**options, stream=True))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[0].type == "response.created" and events[-1].type == f"response.{whole.status}"
    streamed = events[-1].response
    assert said(streamed) == said(whole) and streamed.usage.total_tokens == whole.usage.total_tokens
    assert [event.item for event in events if event.type == "response.output_item.done"] == streamed.output
    for item, (_, text) in zip(streamed.output, said(streamed), strict=True):
        pieces = [event.delta for event in events if event.type.endswith(".delta") and event.item_id == item.id]
        assert "".join(pieces) == text
    return whole, events


def a_thought_text_and_a_call_are_items() -> None:
    options = {"tools": TOOLS, "reasoning": {"effort": "low"}, **saying(THOUGHT + TEXT + CALL)}
    response, events = ask(**options)
    expected = [("reasoning", "Hm, well."), ("message", "Wait, please."), ("weather", '{"city":"Oslo"}')]
    assert said(response) == expected, said(response)
    assert (response.status, response.usage.output_tokens_details.reasoning_tokens) == ("completed", 1)
    pieces = [event.delta for event in events if event.type == "response.function_call_arguments.delta"]
    assert pieces == ['{"city":"Os', 'lo"}']

    with client.responses.stream(**ASK, **options) as stream:
        output = stream.get_final_response().output
    result = {"type": "function_call_output", "call_id": output[-1].call_id, "output": "fine"}
    history = [{"role": "user", "content": "Hello"}, *output, result]
    later, _ = ask(input=history, tools=TOOLS, max_output_tokens=1)
    assert later.usage.input_tokens > response.usage.input_tokens
    counted = client.responses.input_tokens.count(model="any", input=history, tools=TOOLS)
    assert counted.input_tokens == later.usage.input_tokens


def a_limit_leaves_a_response_incomplete() -> None:
    response, _ = ask(max_output_tokens=1, **saying(TEXT))
    assert (response.output_text, response.output[0].status) == ("Wait, ", "incomplete")
    assert response.incomplete_details.reason == "max_output_tokens"


def formats_and_choices_hold() -> None:
    assert isinstance(client.responses.parse(**ASK, text_format=Forecast).output_parsed, Forecast)
    with client.responses.stream(**ASK, text_format=Forecast) as stream:
        assert isinstance(stream.get_final_response().output_parsed, Forecast)
    named = {"type": "function", "name": "weather"}
    for choice in [named, "required", {"type": "allowed_tools", "mode": "required", "tools": [named]}]:
        assert said(ask(tools=TOOLS, tool_choice=choice)[0]) == [("weather", '{"city":"Oslo"}')]


def chat_completions_stream_arguments_too() -> None:
    tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
    options = {"model": "any", "messages": [{"role": "user", "content": "Hello"}], "tools": tools, **saying(CALL)}
    with client.chat.completions.stream(**options, n=2) as stream:
        pieces = [event.arguments_delta for event in stream if event.type == "tool_calls.function.arguments.delta"]
        choices = stream.get_final_completion().choices
    assert sorted(pieces) == sorted(['{"city":"Os', 'lo"}'] * 2)
    assert [choice.message.tool_calls[0].function.arguments for choice in choices] == ['{"city":"Oslo"}'] * 2


a_thought_text_and_a_call_are_items()
a_limit_leaves_a_response_incomplete()
formats_and_choices_hold()
chat_completions_stream_arguments_too()
