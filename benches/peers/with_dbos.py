"""Usage: with_dbos.py chain|fan STEP_COUNT. Runs the commands as the steps of a DBOS workflow, on SQLite."""

import asyncio
import subprocess
import sys

from dbos import DBOS


async def run_command() -> None:
    async with job_slots:
        await asyncio.to_thread(subprocess.run, ["sh", "-c", "true"], check=True)


async def run_steps(shape: str, step_count: int) -> None:
    if shape == "fan":
        await asyncio.gather(*(step() for _ in range(step_count)))
    else:
        for _ in range(step_count):
            await step()


job_slots = asyncio.Semaphore(2)
DBOS(config={"name": "bench", "system_database_url": "sqlite:///dbos.db", "run_admin_server": False})
step = DBOS.step()(run_command)
workflow = DBOS.workflow()(run_steps)
DBOS.launch()
asyncio.run(workflow(sys.argv[1], int(sys.argv[2])))
DBOS.destroy()
