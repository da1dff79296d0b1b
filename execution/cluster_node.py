"""The actor on each node of a cluster. Ray starts it in the folder that `archive.stage` filled."""

import asyncio
import pickle

from pagedcheck.execution.pool import Pool
from pagedcheck.execution.server import Reply, Task
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import CouldNotCheck, UsageError


class NodeActor:
    async def start(self, target: Target, jobs: int) -> CouldNotCheck | UsageError | None:
        """Returns the reason why the target can't run here, if there is one."""
        if target.tree is not None:
            target = target._replace(tree=target.tree._replace(root=target.tree.root.absolute()))
        try:
            self.pool = Pool(target, jobs)
            await asyncio.to_thread(self.pool.wait_until_loaded)
        except (CouldNotCheck, UsageError) as error:
            return error
        return None

    async def run(self, task: Task) -> bytes:
        """A `Reply`, pickled so that the driver can pass it on unopened.

        Raises only if this node has failed. What the task itself raises is in the reply.
        """
        try:
            value = await asyncio.wrap_future(self.pool.call(task.function, task.arguments))
        except Exception as error:
            if self.pool.failure is not None:
                raise RuntimeError(str(error)) from None
            return pickle.dumps(Reply(task.number, error=error))
        return pickle.dumps(Reply(task.number, value))
