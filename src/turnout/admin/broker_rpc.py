"""The private route by which the brokers of a cluster call each other."""

from turnout.admin.http.routing import AdminRequest, RawResponse, Routes
from turnout.auth.principals import Access
from turnout.broker.rpc import ROUTE

routes = Routes(ROUTE)


@routes.add("POST", "/{name}", Access.BROKER)
async def broker_call(call: AdminRequest) -> object:
    return RawResponse(await call.moves.broker_rpc.answer(call["name"], call.data), "application/msgpack")
