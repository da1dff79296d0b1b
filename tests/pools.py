"""A pool that does its work at once, in the test's own process."""

from collections import Counter
from concurrent.futures import Future

from pagedcheck.adapters.trees.releases import Tree
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.target import Target


class InProcess:
    def __init__(self, runner=None, root=None, jobs=1):
        """`root` stands for the checkout that a gate compares."""
        self.runner, self.jobs = runner or Runner(Target()), jobs
        self.target = Target(plugin_tree=root and Tree(root.name, root))
        self.calls = Counter()

    def submit(self, function, *arguments):
        self.calls[function.__name__] += 1
        # A test's own runner may override a method.
        function = getattr(type(self.runner), function.__name__, function)
        (future := Future()).set_result(function(self.runner, *arguments))
        return future
