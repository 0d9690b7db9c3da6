"""An MCP server whose bearer token is a sealed ticket, and a client, on loopback.

pip install "workticket[mcp]"
"""

import asyncio
import socket

import httpx2
import uvicorn
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from mcp.server import MCPServer

import workticket as wt
from workticket.mcp import sealed_auth, server_guard

gate = wt.Gate()
gate.enroll("scout", rank="ensign")

server = MCPServer("notes", log_level="ERROR", **server_guard(gate, audience="notes"))


@server.tool()
def read_note() -> str:
    return "Engage."


@server.tool()
def delete_note() -> str:
    return "Deleted."


async def visit(url: str) -> None:
    with gate.admit("scout", "agentic_run", scope=["read"]) as ticket:
        token = ticket.seal(audience="notes")  # what a harness in another process would be given
        async with (
            httpx2.AsyncClient(auth=sealed_auth(audience="notes"), trust_env=False) as http,
            Client(streamable_http_client(url, http_client=http)) as client,
        ):
            print("listed:", [tool.name for tool in (await client.list_tools()).tools])
            print("read:", (await client.call_tool("read_note")).structured_content["result"])
            try:
                await client.call_tool("delete_note")
            except MCPError as error:
                print("refused:", error)

        gate.stop("scout", reason="enough")
        try:
            gate.unseal(token, audience="notes")
        except wt.Refused as refused:
            print("after a stop:", refused)


async def main() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    web = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error"))
    serving = asyncio.create_task(web.serve([listener]))
    try:
        await visit(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")
    finally:
        web.should_exit = True
        await serving


asyncio.run(main())
