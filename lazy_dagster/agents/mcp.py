"""The tools of an MCP server. Needs the `mcp` extra."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from lazy_dagster._extras import require_extra
from lazy_dagster.agents.errors import ToolError
from lazy_dagster.agents.tools import Options, Tool
from lazy_dagster.plan import AtMostOnce

MAX_PAGES = 100


@dataclass(frozen=True)
class _Remote:
    server: Any
    name: str
    seconds: float

    def __fingerprint__(self) -> object:
        return self.name  # The server's address and environment may hold secrets.

    def __call__(self, /, **arguments: Any) -> Any:
        result = _with_client(
            self.server, self.seconds, lambda c: c.call_tool(self.name, arguments)
        )
        text = "\n".join(
            getattr(part, "text", f"[{part.type} left out]") for part in result.content
        )
        if result.is_error:
            raise ToolError(text)
        return text or result.structured_content


def mcp_tools(
    server: Any, only: Sequence[str] | Mapping[str, Options] | None = None, *, timeout: float = 60
) -> list[Tool]:
    """List a server's tools now. Each later call opens a session of its own.

    `server` is what `mcp.Client` takes: a URL, `StdioServerParameters` or a server object. `only`
    picks tools by name, and as a mapping also sets their options. A tool that the server does not
    mark read-only is an `AtMostOnce` effect, unless its options say otherwise.
    """
    require_extra("An MCP server", "mcp", "mcp")
    listed = {tool.name: tool for tool in _with_client(server, timeout, _list)}
    names = list(listed if only is None else only)
    if missing := [name for name in names if name not in listed]:
        raise ValueError(f"The MCP server has no tool {missing[0]!r}. It has {sorted(listed)}.")
    tools = []
    for name in names:
        tool = listed[name]
        reads = tool.annotations and tool.annotations.read_only_hint
        options: Options = {"effect": None if reads else AtMostOnce()}
        options |= only[name] if isinstance(only, Mapping) else {}
        remote = _Remote(server, name, timeout)
        about = tool.description or name
        allowed = name.replace(".", "_")  # MCP permits dots in a name, and the API does not.
        tools.append(Tool.from_schema(allowed, about, tool.input_schema, remote, **options))
    return tools


async def _list(client: Any) -> list[Any]:
    tools, cursor = [], None
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise ValueError(f"The MCP server lists more than {MAX_PAGES} pages of tools.")


def _with_client(server: Any, seconds: float, use: Callable[[Any], Awaitable[Any]]) -> Any:
    from mcp import Client

    async def session() -> Any:
        async with Client(server, read_timeout_seconds=seconds) as client:
            return await use(client)

    # In a thread, because the caller may be inside an event loop already.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, session()).result()
