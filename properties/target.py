"""What is being checked, in a form that can cross to another process."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pagedcheck.adapters.trees.plugins import Plugins
from pagedcheck.adapters.trees.releases import Tree, is_release

if TYPE_CHECKING:
    from pagedcheck.kernels.loading import Device


class Target(NamedTuple):
    tree: Tree | None = None
    """None is the reference."""
    plugins: Plugins = Plugins()
    mutant: str | None = None
    logs_decisions: bool = False
    is_base: bool = False
    """Of a gate."""
    kernels: bool = False
    """The server need run only the tree's kernels, and so does not start its scheduler."""
    device: "Device" = "cpu"
    plugin_tree: Tree | None = None
    """A revision of the plugins' own repository. They come from there, whatever is installed."""

    @property
    def checkout(self) -> Tree:
        """What a gate compares."""
        checkout = self.plugin_tree or self.tree
        assert checkout is not None
        return checkout

    @property
    def title(self) -> str:
        if self.plugin_tree is not None:
            return f"the plugin at {self.plugin_tree.label} on {Target(self.tree).title}"
        if self.tree is None:
            return f"the mutant {self.mutant}" if self.mutant else "the reference"
        label = self.tree.label
        return f"vLLM {label}" if is_release(label) else f"vLLM at {label}"

    @property
    def tree_argument(self) -> str | None:
        """What to give `--vllm` for this tree."""
        if self.tree is None:
            return None
        label, root = self.tree
        is_revision = not (is_release(label) or label == "installed" or Path(label).is_dir())
        return str(root) if is_revision else label

    @property
    def arguments(self) -> list[str]:
        """The options that select this target again."""
        arguments = ["--mutant", self.mutant] if self.mutant else []
        arguments += ["--vllm", self.tree_argument] if self.tree_argument else []
        for field, name in self.plugins.by_option.items():
            arguments += [f"--{field.replace('_', '-')}", name]
        for invariant in self.plugins.invariants:
            arguments += ["--invariant", invariant]
        for setting in self.plugins.settings:
            arguments += ["--set", setting]
        return arguments + (["--device", self.device] if self.device != "cpu" else [])
