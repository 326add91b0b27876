"""Whether one Avro schema can read what another wrote, as Avro's Java library decides it for Pulsar. No I/O.

That library differs from Avro's specification in these ways:

- A record's name does not matter, and only the last part of the name of an enum or a fixed does.
- An enum can be read although the reader lacks some of its symbols.
- A reader's union gives a record the branch of the same full name, whether or not that can read it. If there is none,
  it gives the first record whose own fields fit, however the types inside them fare.
"""

from dataclasses import dataclass, field
from typing import Any, Final

from turnout.schemas import avro_parser
from turnout.schemas.avro_parser import NO_DEFAULT, AvroDefinition, AvroError, AvroField, AvroType, DefaultChecker
from turnout.schemas.trampoline import Steps, run

MAX_STEPS: Final = 2_000_000
"""A few seconds of work. A schema of 1 MiB takes a tenth of that, unless it has unions of very many records."""
_MAX_TRIED_BRANCHES: Final = 50
_PROMOTIONS: Final = {
    "int": ("long", "float", "double"),
    "long": ("float", "double"),
    "float": ("double",),
    "string": ("bytes",),
    "bytes": ("string",),
}
_JSON_TYPES: Final[dict[str, tuple[type, ...]]] = {
    "null": (type(None),),
    "boolean": (bool,),
    **dict.fromkeys(("int", "long", "float", "double"), (int, float)),
    **dict.fromkeys(("string", "bytes", "fixed"), (str,)),
}


class _Unreadable(Exception):
    """A fault that decides the verdict wherever it is met, even in a branch that is only being tried."""


@dataclass(eq=False, slots=True)
class _Match:
    """How a written type is read. Matches of recursive types form cycles."""

    fault: str = ""
    parts: list[tuple[str, "_Match"]] = field(default_factory=list)
    """Each with the name of its field, if it has one."""


_FITS: Final = _Match()


def why_unreadable(reader: AvroDefinition, writer: AvroDefinition) -> str | None:
    """Raises AvroError if the two take too long to compare."""
    try:
        return _first_fault(run(_Resolver().match(_renamed_by_aliases(reader, writer).root, reader.root)))
    except _Unreadable as error:
        return str(error)


def _renamed_by_aliases(reader: AvroDefinition, writer: AvroDefinition) -> AvroDefinition:
    type_names = {alias: each.name for each in reader.types for alias in each.aliases}
    field_names = {
        (each.name, alias): member.name
        for each in reader.types
        for member in each.fields.values()
        for alias in member.aliases
    }
    if not (type_names or field_names) or avro_parser.are_equal(reader.root, writer.root):
        return writer
    writer = avro_parser.parse(writer.data)  # A copy.
    for each in writer.types:
        each.name = type_names.get(each.name, each.name)
        members = list(each.fields.values())
        for member in members:
            member.name = field_names.get((each.name, member.name), member.name)
        each.fields = {member.name: member for member in members}
        if len(each.fields) < len(members):
            raise _Unreadable(f"an alias gives two fields of {each.name} the same name")
    for each in writer.types:
        if each.kind == "union" and len({branch.label for branch in each.parts}) < len(each.parts):
            raise _Unreadable("an alias gives two branches of a union the same name")
    (defaults := DefaultChecker()).check_all(writer.types)
    if defaults.first_bad:
        raise _Unreadable(f"once the aliases are applied, the default of {defaults.first_bad} is not of its type")
    return writer


def _first_fault(root: _Match) -> str | None:
    came_from: dict[_Match, tuple[str, _Match] | None] = {root: None}
    pending = [root]
    for match in pending:
        if match.fault:
            names, step = [], came_from[match]
            while step:
                names.append(step[0])
                step = came_from[step[1]]
            path = ".".join(filter(None, reversed(names)))
            return f"in the field {path[-200:]}, {match.fault}" if path else match.fault
        for name, part in match.parts:
            if part not in came_from:
                came_from[part] = name, match
                pending.append(part)
    return None


def _cannot_read(written: AvroType, read: AvroType) -> _Match:
    wanted = f"any of {', '.join(each.label for each in read.parts[:5])}" if read.kind == "union" else read.label
    return _Match(f"{written.label} cannot be read as {wanted}")


class _Resolver:
    """Compares one writer with one reader.

    A pair of records is matched once. While it is being matched it counts as fitting, which ends the recursion.
    """

    def __init__(self) -> None:
        self._steps = 0
        self._records: dict[tuple[AvroType, AvroType], _Match] = {}
        self._alike: dict[tuple[AvroType, AvroType], bool] = {}
        self._branches: dict[AvroType, dict[str, AvroType]] = {}
        self._has_usable_default: dict[AvroField, bool] = {}

    def match(self, written: AvroType, read: AvroType) -> Steps[_Match]:
        self._count(1)
        if written.kind == "union":
            if self._are_alike(written, read):
                return _FITS
            union = _Match()
            for branch in written.parts:
                union.parts.append(("", (yield self.match(branch, read))))
            return union
        if read.kind == "union":
            if (branch := (yield self._branch_for(written, read))) is None:
                return _cannot_read(written, read)
            return _Match(parts=[("", (yield self.match(written, branch)))])
        if written.kind != read.kind:
            return _FITS if read.kind in _PROMOTIONS.get(written.kind, ()) else _cannot_read(written, read)
        if written.kind == "record":
            record: _Match = self._records.get((written, read)) or (yield self._match_records(written, read))
            return record
        if written.parts:
            return _Match(parts=[("", (yield self.match(written.parts[0], read.parts[0])))])
        if written.size != read.size:
            return _Match(f"{written.name} has {written.size} bytes, and cannot be read as {read.size}")
        return _FITS if written.short_name == read.short_name else _cannot_read(written, read)

    def _count(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise AvroError(f"comparing it takes over {MAX_STEPS} steps. Give the records in its unions fixed names")

    def _match_records(self, written: AvroType, read: AvroType) -> Steps[_Match]:
        match = self._records[written, read] = _Match()
        self._count(len(written.fields) + len(read.fields))
        for name, member in written.fields.items():
            if name in read.fields:
                part = yield self.match(member.type, read.fields[name].type)
                match.parts += [] if part is _FITS else [(name, part)]
        for name, member in read.fields.items():
            if name in written.fields:
                continue
            if member.default is NO_DEFAULT:
                fault = _Match(f"the reader's field {read.short_name}.{name} was not written, and has no default")
                match.parts.append(("", fault))  # For the types inside it that refer back to it.
                self._records[written, read] = fault
                return fault
            if not (yield self._can_use_default(member)):
                raise _Unreadable(
                    f"the reader's field {read.short_name}.{name} was not written, and its default is not a value of "
                    "its type. In a union, put the default's type first"
                )
        return match

    def _branch_for(self, written: AvroType, union: AvroType) -> Steps[AvroType | None]:
        if (by_label := self._branches.get(union)) is None:
            by_label = self._branches[union] = {branch.label: branch for branch in union.parts}
        exact = by_label.get(written.label)
        exact = exact if exact and exact.kind == written.kind else None
        # Java tries each record that comes before the exact match. That matters only if one has an unusable default.
        if exact and (written.kind != "record" or len(union.parts) > _MAX_TRIED_BRANCHES):
            return exact
        self._count(len(union.parts))
        fitting = None
        for branch in union.parts:
            if branch is exact or branch.kind in _PROMOTIONS.get(written.kind, ()):
                return branch
            if branch.kind == written.kind == "record":
                match = yield self.match(written, branch)
                fits = not match.fault and not any(part.fault for _, part in match.parts)
                if fits and (fitting is None or branch.short_name == written.short_name):
                    fitting = branch
        return fitting

    def _are_alike(self, written: AvroType, read: AvroType) -> bool:
        """Whether the two have the same branches, fields and symbols in the same order, namespaces aside."""
        assumed: set[tuple[AvroType, AvroType]] = set()
        if is_alike := run(self._compare(written, read, assumed)):
            self._alike |= dict.fromkeys(assumed, True)
        return is_alike

    def _compare(self, a: AvroType, b: AvroType, assumed: set[tuple[AvroType, AvroType]]) -> Steps[bool]:
        self._count(1)
        if (a, b) in self._alike or (a, b) in assumed:
            return self._alike.get((a, b), True)
        if (a.kind, a.short_name, a.size, len(a.parts)) != (b.kind, b.short_name, b.size, len(b.parts)):
            return False
        assumed.add((a, b))
        self._count(len(a.symbols) // 100)
        is_alike = (list(a.symbols), list(a.fields)) == (list(b.symbols), list(b.fields))
        inner = ([*each.parts, *(member.type for member in each.fields.values())] for each in (a, b))
        for mine, theirs in zip(*inner, strict=True) if is_alike else ():
            if not (is_alike := (yield self._compare(mine, theirs, assumed))):
                break
        if not is_alike:
            self._alike[a, b] = False
        return is_alike

    def _can_use_default(self, member: AvroField) -> Steps[bool]:
        if member not in self._has_usable_default:
            self._has_usable_default[member] = False  # The verdict on a default that holds itself.
            self._has_usable_default[member] = yield self._can_encode(member.type, member.default)
        return self._has_usable_default[member]

    def _can_encode(self, held: AvroType, value: Any) -> Steps[bool]:
        """Java is lax here. For example, it takes any number or text for an empty array."""
        self._count(1 + len(held.parts) + len(held.fields))
        if value is NO_DEFAULT:
            return False
        if held.kind in _JSON_TYPES:
            return type(value) in _JSON_TYPES[held.kind]
        if held.kind == "enum":
            return isinstance(value, str) and value in held.symbols
        if held.kind == "union":
            fitting = (each for each in held.parts if type(value) in _JSON_TYPES.get(each.kind, (type(value),)))
            return bool((branch := next(fitting, None)) and (yield self._can_encode(branch, value)))
        given = value if isinstance(value, dict) else {}
        for name, member in held.fields.items():
            if not (
                yield self._can_encode(member.type, given[name]) if name in given else self._can_use_default(member)
            ):
                return False
        if held.kind == "record":
            return True
        for item in value if isinstance(value, list) else given.values():
            if (held.kind == "map" and not given) or not (yield self._can_encode(held.parts[0], item)):
                return False
        return True
