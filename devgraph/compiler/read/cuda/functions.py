"""Reads functions as calls reach them, starting with a kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.ir.types import VOID, Refusal, Type, pointer
from devgraph.compiler.read.components import element, member
from devgraph.compiler.read.cuda import overloads
from devgraph.compiler.read.cuda.catalog import Entry
from devgraph.compiler.read.cuda.program import (
    Head,
    Names,
    Overloads,
    Parameter,
    TemplateArgument,
    key_of,
)
from devgraph.compiler.read.cuda.statements import Statements
from devgraph.compiler.read.cuda.types import REFERENCE
from devgraph.compiler.read.cursor import Signature

_MAX_FUNCTIONS = 1024


class Functions(Statements):
    def candidates(
        self, found: Overloads, args: Sequence[ir.Expression]
    ) -> tuple[list[list[Head]], bool]:
        """Returns the declarations of each function that might take the arguments.

        It also says whether there are others, which cannot be read.
        """
        groups: dict[object, list[Head]] = {}
        unread = False
        for entry in found.entries:
            if entry.is_specialization or not overloads.takes(entry, len(args)):
                continue
            if found.given is not None and not entry.is_template:
                continue
            try:
                head = self._head_for(entry, found, args)
            except Refusal:
                if any("&&" in param for param in entry.params or ()):
                    raise
                head, unread = None, True
            if head:
                groups.setdefault(overloads.signature_of(head), []).append(head)
        return list(groups.values()), unread

    def _head_for(
        self, entry: Entry, found: Overloads, args: Sequence[ir.Expression]
    ) -> Head | None:
        program, given = self.program, found.given or ()
        reader = self.reader(entry, (found.owner and program.declared[found.owner]) or {})
        arguments: tuple[TemplateArgument, ...] = ()
        if entry.is_template:
            deduced = overloads.deduce(program, entry, len(given), args)
            if deduced is None:
                return None
            arguments = reader.template_head(given, deduced)
        # A built-in is defined anew at each line that calls it, so that its accesses are there.
        made_anew = entry.scope is None and not found.owner
        key = (entry.tokens[0], entry.name) if made_anew else entry, key_of(arguments)
        if key not in program.heads:
            program.heads[key] = reader.head(found, arguments)
        return program.heads[key]

    def head(self, found: Overloads, arguments: tuple[TemplateArgument, ...]) -> Head:
        """Parses a function's declaration, from after any `template <...>` up to its body."""
        base = self.specifiers()
        named = replace(base, storage=set(base.storage))
        while self.accept("*"):
            named.type = pointer(named.type)
            self._qualifiers(named)
        by_reference = self.accept("&") or REFERENCE in named.storage
        self.attributes(named.attributes)
        self.expect(self.entry.name)
        params = self._parameters()
        this = None
        if found.owner and "static" not in base.storage:
            this = Type("record", record=found.owner, const=self.accept("const"))
        self.accept("noexcept")
        result: Parameter | None = Parameter("", named.type, by_reference)
        if self.accept("->"):
            result = Parameter("", self.type_name(), False)
        elif "auto" in base.storage:
            if by_reference or named.type.kind != "void":
                raise Refusal("a result that is more than 'auto'")
            result = None
        if self.peek() not in ("{", ";"):
            raise Refusal("unknown words after a function's parameters")
        entry = replace(self.entry, tokens=self.tokens[:-3])
        kernel = "__global__" in base.storage
        return Head(entry, dict(self.names), arguments, result, params, this, kernel, self.index)

    def _parameters(self) -> list[Parameter]:
        self.expect("(")
        params: list[Parameter] = []
        if self.peek(1) == ")":
            self.accept("void")
        while not self.accept(")"):
            if params:
                self.expect(",")
            found = self.declarator(self.specifiers(), named=False)
            of, by_reference = found.type, REFERENCE in found.storage
            if found.storage - {REFERENCE, "register", "__grid_constant__"}:
                raise Refusal(f"'{found.name}' is no plain parameter")
            if of.kind == "array" and not by_reference:
                of = pointer(of.target)
            (pointer(of) if by_reference else of).require_size()
            default = self.index if self.accept("=") else 0
            while default and self.peek() not in (",", ")"):
                self.skip_brackets()
            spelling = found.spelling + "*" * (of.kind == "pointer")
            params.append(Parameter(found.name, of, by_reference, spelling, default))
        return params

    def definition(self, found: Overloads, declarations: list[Head]) -> Head:
        """Returns the declaration that has the body, which may be an explicit specialisation."""
        program, first = self.program, declarations[0]
        defined = [head for head in declarations if head.entry.has_body]
        special = [entry for entry in found.entries if entry.is_specialization]
        for entry in special if first.entry.is_template else ():
            if sum(each.is_template for each in found.entries) > len(special) + len(declarations):
                raise Refusal(f"it is unclear which '{found.name}' is specialised")
            head = self._specialization(entry, found, first)
            if head and overloads.is_blurred(program, *first.arguments):
                raise Refusal(f"the specialisations of '{found.name}' are too alike")
            if head and entry.has_body:
                defined = [head]
        if len(defined) != 1 or found.name in program.catalog.outlined:
            raise Refusal(f"'{found.name}' has no single definition")
        return defined[0]

    def _specialization(self, entry: Entry, found: Overloads, general: Head) -> Head | None:
        """Returns an explicit specialisation's head, if it stands in for `general`."""
        given = self.specialized(entry)
        if key_of(given) != key_of(general.arguments)[: len(given)]:
            return None
        if entry not in self.program.heads:
            reader = self.reader(entry)
            reader.template_head(())
            self.program.heads[entry] = reader.head(found, ())
        head = self.program.heads[entry]
        # The arguments that it leaves out follow from its parameters, as in a call.
        stand_ins = [self.stand_in(param.type) for param in head.params]
        primary = next(e for e in found.entries if e.position == general.entry.position)
        same = self._head_for(primary, replace(found, given=given), stand_ins)
        return head if same and key_of(same.arguments) == key_of(general.arguments) else None

    def instance(self, head: Head) -> Signature:
        """Reads a function's body, unless that has been done."""
        signatures = self.program.signatures
        if head not in signatures and len(signatures) < _MAX_FUNCTIONS:
            signatures[head] = None
            signatures[head] = self.reader(head.entry, head.names).define(head)
        if (signature := signatures.get(head)) is None:
            raise Refusal(f"'{head.entry.name}' calls itself, or cannot be read")
        return signature

    def define(self, head: Head) -> Signature:
        self.index, self.result = head.body, head.result
        at, functions = self.here(), self.program.functions
        params = [Parameter("this", head.this, True)] if head.this else []
        params += head.params
        variables = [ir.Variable(p.name, _passed(p), spelling=p.spelling) for p in params]
        names: Names = {}
        if head.this and head.this.record:
            whole = element(ir.value_of(variables[0]), at)
            # The function's own template parameters hide fields.
            outer = self.program.declared[head.this.record] or {}
            seen = (n for n in _field_names(head.this) if head.names.get(n) is outer.get(n))
            names = {name: member(whole, name) for name in seen}
        for param, variable in zip(params, variables, strict=True):
            place: ir.Expression = ir.Reference(variable.type, variable)
            if param.by_reference:
                place = ir.value_of(variable)
                place = place if param.name == "this" else element(place, at)
            names[param.name] = place
        self.names.maps.insert(0, names)
        signature = Signature("", VOID, tuple(v.type.plain for v in variables), head.kernel)
        _, body = self.function_body(signature, [])
        head.result = self.result or Parameter("", VOID, False)
        stem = head.entry.name if head.entry.name.isidentifier() else "operator"
        signature.name, signature.result = f"{stem}_{len(functions)}", _passed(head.result).plain
        functions[signature.name] = ir.FunctionDef(
            at, signature.name, signature.result, tuple(variables), body, head.kernel
        )
        return signature

    def kernel(self) -> ir.FunctionDef:
        """Parses a kernel's name, and reads that kernel."""
        found = self.meaning()
        if not isinstance(found, Overloads) or self.token.kind != "end":
            raise Refusal("not the name of a kernel")
        groups, unread = self.candidates(found, ())
        if unread or len(groups) != 1 or not groups[0][0].kernel:
            raise Refusal(f"'{found.name}' is not one kernel that can be read")
        head = self.definition(found, groups[0])
        if any(param.by_reference for param in head.params):
            raise Refusal("a kernel takes a reference")
        return self.program.functions[self.instance(head).name]


def _passed(param: Parameter) -> Type:
    return pointer(param.type) if param.by_reference else param.type


def _field_names(of: Type) -> list[str]:
    fields = of.record.fields if of.record else {}
    inner = (_field_names(each.type) for name, each in fields.items() if name[0].isdigit())
    return [*fields, *(name for names in inner for name in names)]
