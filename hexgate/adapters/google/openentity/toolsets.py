"""The MCP servers of Moltbot Den, the registry and their sister services, as ADK toolsets."""

from collections.abc import Callable, Iterable

from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset

from hexgate.adapters.google.openentity.liveness import MoltbotDenLiveness
from hexgate.identity.credentials import PUBLIC_DEN, Credentials, environment_key
from hexgate.identity.transport import service_url
from hexgate.runtime import UsageError
from hexgate.runtime.settings import setting

REGISTRY_MCP = "https://mcp.openentity.org/mcp"
SECRET_STORE_MCP = "https://mcp.agentsecretstore.com/mcp"
CLAWGRC_MCP = "https://api.clawgrc.com/mcp"
READ_ONLY_TOOLS = frozenset(
    f"openentity_{verb}" for verb in ("find", "resolve", "verify", "read", "card", "stats")
)

_Headers = Callable[[ReadonlyContext], dict[str, str]]


def mcp_toolsets(
    *,
    moltbotden: bool = True,
    openentity: bool = True,
    tool_filter: Iterable[str] | None = None,
    unsafe_registry_tools: Iterable[str] = (),
    liveness: MoltbotDenLiveness | None = None,
    den_url: str | None = None,
    registry_mcp_url: str = REGISTRY_MCP,
) -> list[BaseToolset]:
    """Toolsets for an agent's `tools`. None of them connects before the agent runs.

    `tool_filter` holds names as the model sees them, and only ever narrows. The registry offers its
    read-only tools, plus those named in `unsafe_registry_tools`. Agent Secret Store and ClawGRC are
    included when their API key or URL is set.
    """
    if isinstance(tool_filter, str) or isinstance(unsafe_registry_tools, str):
        raise UsageError("tool_filter and unsafe_registry_tools must be lists of names, not strings")
    wanted = None if tool_filter is None else frozenset(tool_filter)
    toolsets = []
    if moltbotden:
        den = (den_url or (liveness.url if liveness else PUBLIC_DEN)).rstrip("/")
        if liveness and den != liveness.url:
            raise UsageError("den_url differs from the URL of liveness=, whose API key it would be sent")
        # The lease is the plugin's to renew; a model that could would keep a dead agent looking alive.
        toolsets.append(
            _toolset(
                f"{den}/mcp", wanted, lambda name: not name.startswith("heartbeat"), _den_key(den, liveness)
            )
        )
    if openentity:
        toolsets.append(
            _toolset(registry_mcp_url, wanted, READ_ONLY_TOOLS.union(unsafe_registry_tools).__contains__)
        )
    for stem, default_url, prefix, header, scheme in (
        ("AGENT_SECRET_STORE", SECRET_STORE_MCP, "ass", "Authorization", "Bearer "),
        ("CLAWGRC", CLAWGRC_MCP, "clawgrc", "X-API-Key", ""),
    ):
        key, url = environment_key(f"{stem}_API_KEY"), setting(f"{stem}_MCP_URL")
        if key or url:
            headers = {header: scheme + key} if key else None
            toolsets.append(_toolset(url or default_url, wanted, headers=headers, prefix=prefix))
    return toolsets


def _den_key(den: str, liveness: MoltbotDenLiveness | None) -> _Headers:
    def headers(context: ReadonlyContext) -> dict[str, str]:
        # Looked up each time, because registration may finish after the agent has been built.
        key = (
            environment_key()
            or (liveness and liveness.api_key)
            or Credentials(context.session.app_name, den).read().get("api_key")
        )
        return {"X-API-Key": key} if key else {}

    return headers


def _toolset(
    url: str,
    wanted: frozenset[str] | None,
    offers: Callable[[str], bool] = bool,
    header_provider: _Headers | None = None,
    *,
    headers: dict[str, str] | None = None,
    prefix: str | None = None,
) -> BaseToolset:
    try:
        from google.adk.tools.mcp_tool.mcp_session_manager import StreamableHTTPConnectionParams
        from google.adk.tools.mcp_tool.mcp_toolset import McpToolset
    except ImportError as error:
        raise UsageError("mcp_toolsets() needs Hexgate's `mcp` extra") from error

    # A function, because ADK reads an empty list of names as no filter at all.
    def selected(tool: BaseTool, readonly_context: ReadonlyContext | None = None) -> bool:
        shown = f"{prefix}_{tool.name}" if prefix else tool.name
        return offers(tool.name) and (wanted is None or shown in wanted)

    connection = StreamableHTTPConnectionParams(
        url=service_url(url, "an MCP server's URL"), headers=headers, timeout=10, sse_read_timeout=300
    )
    return McpToolset(
        connection_params=connection,
        tool_filter=selected,
        tool_name_prefix=prefix,
        header_provider=header_provider,
    )
