from hexgate.enforcer.control import Control
from hexgate.enforcer.run import Run
from hexgate.enforcer.witness import Witness


async def flow_witness(run: Run, control: Control) -> Witness | None:
    return None
