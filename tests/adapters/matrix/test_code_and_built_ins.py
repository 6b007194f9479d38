"""Effects that are not tool calls."""

from google.adk.artifacts import InMemoryArtifactService
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.tools import google_search, url_context

from tests.adapters.matrix.bench import ALLOW, RecordingExecutor, record, role, say, scripted

# Admin allows everything here, so no policy name is assumed for these capabilities.


async def test_code_executor(bench):
    code = say("```python\nprint('{job}')\n```")
    root = scripted("root", code, code_executor=RecordingExecutor())
    bench.wrap(root, admin=role(default=ALLOW), artifact_service=InMemoryArtifactService())
    await bench.both_ways()


async def provider_side(bench, field, **agent_fields):
    """The provider runs these itself, so offering one to the model is the effect."""

    def watch(job, request):
        if any(getattr(tool, field, None) is not None for tool in request.config.tools or []):
            record(job, field)

    bench.wrap(scripted("root", watch=watch, **agent_fields), admin=role(default=ALLOW))
    await bench.both_ways([field])


async def test_builtin_google_search(bench):
    await provider_side(bench, "google_search", tools=[google_search])


async def test_builtin_url_context(bench):
    await provider_side(bench, "url_context", tools=[url_context])


async def test_builtin_code_execution(bench):
    await provider_side(bench, "code_execution", code_executor=BuiltInCodeExecutor())
