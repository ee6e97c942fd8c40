"""Testing the same behaviour with a handshake and in 2026-07-28, where a question ends the request that asks it."""

import pytest

from support.client import MODERN

HANDSHAKE = "2025-11-25"
both_eras = pytest.mark.parametrize("revision", [HANDSHAKE, MODERN])


def answering(client, method, /, **params):
    """The request that got the final reply, after each question has been answered from the client's offers."""
    pending = client.submit(method, **params)
    while (result := pending.message().get("result", {})).get("resultType") == "input_required":
        answers = {
            key: client.offers[question["method"].partition("/")[0]](question.get("params"))
            for key, question in result["inputRequests"].items()
        }
        pending = client.submit(method, **params, inputResponses=answers, requestState=result["requestState"])
    return pending


def calling(client, tool, /, **arguments):
    return answering(client, "tools/call", name=tool, arguments=arguments)


class Person:
    """Answers forms, and remembers what it was asked."""

    def __init__(self, *, agrees=True):
        self.agrees = agrees
        self.questions = []

    def __call__(self, form):
        self.questions.append(form["message"])
        assert [field["type"] for field in form["requestedSchema"]["properties"].values()] == ["boolean"]
        return {"action": "accept", "content": {"confirm": True}} if self.agrees else {"action": "decline"}


def naming_roots(*folders):
    return lambda _: {"roots": [{"uri": folder.as_uri()} for folder in folders]}


def model_saying(text, asked=None):
    def model(request):
        if asked is not None:
            asked.append(request)
        return {"role": "assistant", "model": "a model", "content": {"type": "text", "text": text}}

    return model
