"""What an operation asks of its provider."""


def needs(contract, batching="rows", **more):
    """The same requirement in every phase. `more` may hold a `threading`, or the id of a `provider`."""
    return {"*": dict(more, contract=contract, batching=batching)}
