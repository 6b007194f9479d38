"""No module imports itself by way of others, counting imports that only type checkers see."""

import graphlib

import grimp


def test_the_modules_can_be_put_in_order():
    graph = grimp.build_graph("hexgate", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}

    order = list(graphlib.TopologicalSorter(imports).static_order())

    assert order.index("hexgate.gate.decide") < order.index("hexgate.gate.run")
