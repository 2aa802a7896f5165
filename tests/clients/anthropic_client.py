"""Use the Messages API through the official client, whole and streamed: anthropic_client.py URL

The server has the key `secret`, and the model of scripted.py. Each reply is checked against the client's types.
"""

import sys
from typing import Any

import anthropic
from anthropic.types import Message
from scripted import CALL, SCHEMA, TEXT, THOUGHT, Forecast, saying

client = anthropic.Anthropic(base_url=sys.argv[1], api_key="secret", max_retries=0, _strict_response_validation=True)
HELLO = {"role": "user", "content": "Hello"}
ASK = {"model": "any", "messages": [HELLO], "max_tokens": 99}
TOOLS = [{"name": "weather", "input_schema": SCHEMA}]


def said(message: Message) -> list[Any]:
    blocks = [block.input if block.type == "tool_use" else getattr(block, block.type) for block in message.content]
    return [*blocks, message.stop_reason]


def prompt_tokens(message: Message) -> int:
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


def ask(**options: object) -> tuple[Message, list[Any]]:
    """Give a streamed message and its events. It must say the same whole."""
    whole = client.messages.create(**ASK | options)
    with client.messages.stream(**ASK | options) as stream:
        events = list(stream)
        streamed = stream.get_final_message()
    assert said(streamed) == said(whole) and streamed.stop_sequence == whole.stop_sequence
    assert (prompt_tokens(streamed), streamed.usage.output_tokens) == (prompt_tokens(whole), whole.usage.output_tokens)
    for kind in ["content_block_start", "content_block_stop"]:
        assert [event.index for event in events if event.type == kind] == list(range(len(whole.content)))
    return streamed, events


def a_thought_text_and_a_call_are_blocks() -> None:
    thinking = {"type": "enabled", "budget_tokens": 50}
    message, events = ask(tools=TOOLS, thinking=thinking, **saying(THOUGHT + TEXT + CALL))
    assert said(message) == ["Hm, well.", "Wait, please.", {"city": "Oslo"}, "tool_use"]
    assert message.content[0].signature and message.content[2].name == "weather"
    assert [event.partial_json for event in events if event.type == "input_json"] == ['{"city":"Os', 'lo"}']

    result = {"type": "tool_result", "tool_use_id": message.content[2].id, "content": "fine"}
    history = [HELLO, {"role": "assistant", "content": message.content}, {"role": "user", "content": [result]}]
    later, _ = ask(system="Be brief.", messages=history, tools=TOOLS, max_tokens=1)
    counted = client.messages.count_tokens(model="any", system="Be brief.", messages=history, tools=TOOLS)
    assert counted.input_tokens == prompt_tokens(later) > prompt_tokens(message)


def each_end_has_its_reason() -> None:
    assert said(ask(**saying(TEXT))[0]) == ["Wait, please.", "end_turn"]
    assert said(ask(max_tokens=1, **saying(TEXT))[0]) == ["Wait, ", "max_tokens"]
    stopped, _ = ask(stop_sequences=["never", ", pl"], **saying(TEXT))
    assert (said(stopped), stopped.stop_sequence) == (["Wait", "stop_sequence"], ", pl")
    begun = [HELLO, {"role": "assistant", "content": "<think>Let me see."}]
    assert said(ask(messages=begun, **saying(THOUGHT + TEXT))[0]) == ["Hm, well.", "Wait, please.", "end_turn"]


def formats_and_choices_hold() -> None:
    schema = {"type": "json_schema", "schema": Forecast.model_json_schema()}
    Forecast.model_validate_json(ask(output_config={"format": schema})[0].content[0].text)
    for choice in [{"type": "any"}, {"type": "tool", "name": "weather", "disable_parallel_tool_use": True}]:
        assert said(ask(tools=TOOLS, tool_choice=choice)[0]) == [{"city": "Oslo"}, "tool_use"]


def errors_have_their_classes() -> None:
    for caller, kind, name in [
        (client.with_options(api_key="wrong"), anthropic.AuthenticationError, "authentication_error"),
        (client, anthropic.BadRequestError, "invalid_request_error"),
    ]:
        try:
            caller.messages.create(**ASK | {"messages": []})
        except kind as error:
            assert (error.body["type"], error.body["error"]["type"]) == ("error", name)
        else:
            raise AssertionError(name)


a_thought_text_and_a_call_are_blocks()
each_end_has_its_reason()
formats_and_choices_hold()
errors_have_their_classes()
