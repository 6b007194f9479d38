"""Where a policy is looked for on disk."""

import os
from pathlib import Path

from hexgate.policy.faults import Fault, PolicyError, Source, Span
from hexgate.runtime.settings import setting


def configured_policy() -> Path | None:
    value = setting("HEXGATE_LOCAL_POLICY")
    return Path(value).expanduser() if value else None


def conventional_policy(agent: str | None) -> Path | None:
    """`policies/<agent>.yaml`, else `policy.yaml`, in the working folder.

    A broken link counts as found, and so does a file that was saved as `.yml`. Loading then fails and says why,
    so that an agent never gets the shared policy in place of its own.
    """
    own = [Path("policies", f"{agent}.yaml")] if agent else []
    for path in (*own, Path("policy.yaml")):
        if os.path.lexists(path) or os.path.lexists(path.with_suffix(".yml")):
            return path
    return None


def no_policy(agent: str | None) -> PolicyError:
    wanted = f"policies/{agent or '<agent name>'}.yaml"
    message = f"no policy was given, and {Path.cwd()} has neither {wanted} nor policy.yaml"
    help = "`hexgate init module:agent` writes one; or name one with `policy=` or HEXGATE_LOCAL_POLICY"
    return PolicyError([Fault("no-policy", message, Span(Source(wanted)), help)])
