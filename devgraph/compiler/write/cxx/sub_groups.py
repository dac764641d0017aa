"""Writes sub-group built-ins as calls of library/sub_groups.hpp."""

from __future__ import annotations

from devgraph.compiler import ir
from devgraph.compiler.ir.builtins import STAGED, SUB_GROUP_FOLDS, SUB_GROUP_QUERIES
from devgraph.compiler.write.code import Code
from devgraph.compiler.write.cxx import halves
from devgraph.compiler.write.cxx.spelling import Spelling, call

_QUERIES = {
    "get_sub_group_local_id": "lane", "get_sub_group_id": "id", "get_sub_group_size": "size",
    "get_max_sub_group_size": "width", "get_num_sub_groups": "count",
    "get_enqueued_num_sub_groups": "count",
}  # fmt: skip


def sub_group(cxx: Spelling, node: ir.Builtin, *args: Code) -> Code:
    own = Code(f"{cxx.prelude.use('this_sub_group')}({cxx.sub_group_width})")
    if node.name in SUB_GROUP_QUERIES:
        return Code(f"{own.text}.{_QUERIES[node.name]}()")
    name = node.name.removeprefix(STAGED)
    if name in SUB_GROUP_FOLDS:
        kind, _, op = name.removeprefix("sub_group_").rpartition("_")
        function = cxx.prelude.use("sub_group_fold" if name == node.name else "staged_fold")
        function += f"<{cxx.prelude.use(f'fold_{op}')}, dg_{kind}>"
        folded = call(function, [own, *halves.widened(cxx, node.args, args)[1]])
        return halves.narrow(cxx, node.type, folded)
    name = name if len(args) == 3 else name.removeprefix("intel_")
    return call(cxx.prelude.use(name.replace("broadcast", "shuffle")), [own, *args])
