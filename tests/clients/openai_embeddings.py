"""Embed through the official client: openai_embeddings.py URL

Standard input is a JSON list of some texts, and of the vectors that `embed` gives for them.
"""

import array
import json
import math
import sys

import openai

client = openai.OpenAI(base_url=f"{sys.argv[1]}/v1", api_key="none", max_retries=0)
TEXTS, VECTORS = json.load(sys.stdin)
VECTORS = [list(array.array("f", vector)) for vector in VECTORS]

# The client asks for base64 unless it is told otherwise.
answer = client.embeddings.create(model="any", input=TEXTS)
assert [(item.index, item.embedding) for item in answer.data] == list(enumerate(VECTORS))
assert answer.usage.total_tokens == answer.usage.prompt_tokens > len(TEXTS)

short = client.embeddings.create(model="any", input=TEXTS[0], dimensions=5, encoding_format="float").data[0].embedding
assert math.dist(short, [number / math.hypot(*VECTORS[0][:5]) for number in VECTORS[0][:5]]) < 1e-6
