"""An import-linter contract: a module whose name starts with an underscore is private to the package that holds it."""

from importlinter import Contract, ContractCheck, output


def _owner(module):
    """Returns the only package that may import `module`, or None if the module is not private."""
    parts = module.split(".")
    private = [at for at, part in enumerate(parts) if part.startswith("_") and not part.endswith("__")]
    return ".".join(parts[: private[-1]]) if private else None


class PrivateModules(Contract):
    def check(self, graph, verbose):
        violations = sorted(
            f"{importer} imports {module}"
            for module in graph.modules
            if (owner := _owner(module))
            for importer in graph.find_modules_that_directly_import(module)
            if not f"{importer}.".startswith(f"{owner}.")
        )
        return ContractCheck(kept=not violations, metadata={"violations": violations})

    def render_broken_contract(self, check):
        for violation in check.metadata["violations"]:
            output.print_error(violation)
