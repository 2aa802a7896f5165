"""The model of tests/e2e/server_agents.rs, whose last five tokens are the pieces of an answer."""

from typing import Any, Literal

import pydantic

THOUGHT = [310]  # "Hm, well.", and the closing mark
TEXT = [311, 312]  # "Wait, " and "please."
CALL = [313, 314]  # weather(city="Oslo"), cut after "Os"
END = 0
SCHEMA = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}


class Forecast(pydantic.BaseModel):
    sunny: bool
    wind: Literal["north", "south"]


def saying(tokens: list[int]) -> dict[str, Any]:
    """Give the options with which the model says these tokens, and ends. The penalty lets each come once."""
    bias = {str(token): 100 - 14 * index for index, token in enumerate([*tokens, END])}
    return {"extra_body": {"logit_bias": bias, "repetition_penalty": 100, "temperature": 0}}
