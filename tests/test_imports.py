"""import-linter orders the packages. This covers the files inside each, annotations and local imports included."""

from graphlib import TopologicalSorter

import grimp


def test_no_files_import_each_other_in_a_circle():
    graph = grimp.build_graph("fuseir", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "fuseir.ops.graph" in TopologicalSorter(imports).static_order()  # a CycleError lists the circle
