"""An agent's inventory as a topology."""

from __future__ import annotations

from google.adk.agents import BaseAgent
from google.adk.workflow import BaseNode

from hexgate.adapters.google.describe.inventory import inventory
from hexgate.integrity.topology import Channel, Member, Tool, Topology


def topology_of(root: BaseNode) -> Topology:
    """Every agent that can be reached from `root`, at any depth, with its tools."""
    members = {root.name: Member(root.name, _kind(root), None)}
    channels: list[Channel] = []
    for part in inventory(root):
        owner = members[part.agent]
        if part.kind in ("agent", "opaque_agent"):
            members.setdefault(part.name, Member(part.name, _kind(part.source), owner.name))
            channels += (Channel(part.name, each.name, "sub_agent") for each in part.source.sub_agents)
            continue
        owner.tools.append(Tool(part.name, part.kind))
        if part.kind == "agent_tool" and isinstance(part.source.agent, BaseAgent):
            channels.append(Channel(owner.name, part.source.agent.name, "tool"))
    linked = {(channel.source, channel.target) for channel in channels}
    channels += (
        Channel(member.parent, member.name, "node")
        for member in members.values()
        if member.parent and (member.parent, member.name) not in linked
    )
    return Topology(root.name, list(members.values()), channels)


def _kind(node: BaseNode) -> str:
    return type(node).__name__
