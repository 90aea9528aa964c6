"""A kind of contract for import-linter, which can forbid named packages but not all of them."""

import sys

from importlinter import Contract, ContractCheck, fields, output


class StandardLibraryOnly(Contract):
    """The packages import one another and the standard library, and nothing else."""

    packages = fields.SetField(subfield=fields.StringField())

    def check(self, graph, verbose):
        own = {module for package in self.packages for module in (package, *graph.find_descendants(package))}
        allowed = own | sys.stdlib_module_names
        strays = [
            f"{module} -> {imported}"
            for module in sorted(own)
            for imported in sorted(graph.find_modules_directly_imported_by(module) - allowed)
        ]
        return ContractCheck(kept=not strays, metadata={"strays": strays})

    def render_broken_contract(self, check):
        for stray in check.metadata["strays"]:
            output.print_error(stray)
