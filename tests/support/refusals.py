"""What the admin API says when it refuses."""

from typing import NamedTuple

import pytest

from turnout.client.admin import AdminError


class Refusal(NamedTuple):
    status: int
    reason: str


def refusal(call, *arguments, **query):
    """Fails the test if the call succeeds."""
    with pytest.raises(AdminError) as refused:
        call(*arguments, **query)
    return Refusal(refused.value.http_status, refused.value.reason)


def status_of(call, *arguments, **query):
    """200 stands for any success."""
    try:
        call(*arguments, **query)
    except AdminError as error:
        if error.http_status is None:
            raise
        return error.http_status
    return 200


def conflict(call, *arguments, **query):
    """The reason of a 409."""
    status, reason = refusal(call, *arguments, **query)
    assert status == 409, reason
    return reason
