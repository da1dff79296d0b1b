"""The actor on each node of a cluster. It unpacks an archive, and owns a local `Pool`.

This module travels by value, and the node may have another pagedcheck or none. So it imports ours
only after unpacking it, and tasks and replies cross Ray as bytes.
"""

import asyncio
import inspect
import io
import os
import pickle
import sys
import tempfile
import zipfile
from pathlib import Path


class NodeActor:
    async def start(self, target: bytes, archive: bytes, digest: str, jobs: int) -> bytes:
        """Returns the pickled reason why the target can't run here, which is None if it can."""
        folder = _unpacked(archive, digest)
        os.chdir(folder)
        sys.path.insert(0, str(folder / "path"))
        inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sys.path[0], *inherited]))

        from pagedcheck.execution.pool import Pool
        from pagedcheck.spec.errors import CouldNotCheck, UsageError

        try:
            if not Path(home := inspect.getfile(Pool)).is_relative_to(folder):
                raise CouldNotCheck(f"Ray's worker has already imported another {home}.")
            wanted = pickle.loads(target)
            if wanted.tree is not None:
                wanted = wanted._replace(tree=wanted.tree._replace(root=folder / wanted.tree.root))
            self.pool = Pool(wanted, jobs)
            await asyncio.to_thread(self.pool.wait_until_loaded)
        except (CouldNotCheck, UsageError) as error:
            return pickle.dumps(error)
        return pickle.dumps(None)

    async def run(self, pickled: bytes) -> bytes:
        """Raises only if this node has failed. What the task itself raises is in the reply."""
        from pagedcheck.execution.server import Reply

        task = pickle.loads(pickled)
        try:
            value = await asyncio.wrap_future(self.pool.call(task.method, task.arguments))
        except Exception as error:
            if self.pool.failure is not None:
                raise RuntimeError(str(error)) from None
            return pickle.dumps(Reply(task.number, error=error))
        return pickle.dumps(Reply(task.number, value))


def _unpacked(archive: bytes, digest: str) -> Path:
    """Into the node's cache, by one rename, since several runs may share the node."""
    from platformdirs import user_cache_path

    cache = Path(os.environ.get("PAGEDCHECK_CACHE") or user_cache_path("pagedcheck")).absolute()
    folder = cache / "parcels" / digest
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            zipfile.ZipFile(io.BytesIO(archive)).extractall(Path(scratch, digest))
            try:
                Path(scratch, digest).rename(folder)
            except OSError:
                if not folder.is_dir():
                    raise
    return folder
