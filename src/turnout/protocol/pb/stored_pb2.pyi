from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Property(_message.Message):
    __slots__ = ("key", "value")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    key: str
    value: str
    def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...

class Number(_message.Message):
    __slots__ = ("key", "value")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    key: str
    value: int
    def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...

class Position(_message.Message):
    __slots__ = ("ledger", "entry")
    LEDGER_FIELD_NUMBER: _ClassVar[int]
    ENTRY_FIELD_NUMBER: _ClassVar[int]
    ledger: int
    entry: int
    def __init__(self, ledger: _Optional[int] = ..., entry: _Optional[int] = ...) -> None: ...

class Packing(_message.Message):
    __slots__ = ("codec", "plain_bytes")
    CODEC_FIELD_NUMBER: _ClassVar[int]
    PLAIN_BYTES_FIELD_NUMBER: _ClassVar[int]
    codec: int
    plain_bytes: int
    def __init__(self, codec: _Optional[int] = ..., plain_bytes: _Optional[int] = ...) -> None: ...

class Offload(_message.Message):
    __slots__ = ("left_bookies",)
    LEFT_BOOKIES_FIELD_NUMBER: _ClassVar[int]
    left_bookies: bool
    def __init__(self, left_bookies: _Optional[bool] = ...) -> None: ...

class LedgerList(_message.Message):
    __slots__ = ("ledgers", "terminated_at", "properties", "trimmed_through")
    class Ledger(_message.Message):
        __slots__ = ("id", "entries", "size", "sealed_at_ms", "offload", "properties", "messages")
        ID_FIELD_NUMBER: _ClassVar[int]
        ENTRIES_FIELD_NUMBER: _ClassVar[int]
        SIZE_FIELD_NUMBER: _ClassVar[int]
        SEALED_AT_MS_FIELD_NUMBER: _ClassVar[int]
        OFFLOAD_FIELD_NUMBER: _ClassVar[int]
        PROPERTIES_FIELD_NUMBER: _ClassVar[int]
        MESSAGES_FIELD_NUMBER: _ClassVar[int]
        id: int
        entries: int
        size: int
        sealed_at_ms: int
        offload: Offload
        properties: _containers.RepeatedCompositeFieldContainer[Property]
        messages: int
        def __init__(self, id: _Optional[int] = ..., entries: _Optional[int] = ..., size: _Optional[int] = ..., sealed_at_ms: _Optional[int] = ..., offload: _Optional[_Union[Offload, _Mapping]] = ..., properties: _Optional[_Iterable[_Union[Property, _Mapping]]] = ..., messages: _Optional[int] = ...) -> None: ...
    LEDGERS_FIELD_NUMBER: _ClassVar[int]
    TERMINATED_AT_FIELD_NUMBER: _ClassVar[int]
    PROPERTIES_FIELD_NUMBER: _ClassVar[int]
    TRIMMED_THROUGH_FIELD_NUMBER: _ClassVar[int]
    ledgers: _containers.RepeatedCompositeFieldContainer[LedgerList.Ledger]
    terminated_at: Position
    properties: _containers.RepeatedCompositeFieldContainer[Property]
    trimmed_through: Position
    def __init__(self, ledgers: _Optional[_Iterable[_Union[LedgerList.Ledger, _Mapping]]] = ..., terminated_at: _Optional[_Union[Position, _Mapping]] = ..., properties: _Optional[_Iterable[_Union[Property, _Mapping]]] = ..., trimmed_through: _Optional[_Union[Position, _Mapping]] = ...) -> None: ...

class AckedRange(_message.Message):
    __slots__ = ("after", "through")
    AFTER_FIELD_NUMBER: _ClassVar[int]
    THROUGH_FIELD_NUMBER: _ClassVar[int]
    after: Position
    through: Position
    def __init__(self, after: _Optional[_Union[Position, _Mapping]] = ..., through: _Optional[_Union[Position, _Mapping]] = ...) -> None: ...

class AckedBits(_message.Message):
    __slots__ = ("ledger", "words")
    LEDGER_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    ledger: int
    words: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, ledger: _Optional[int] = ..., words: _Optional[_Iterable[int]] = ...) -> None: ...

class PartlyAcked(_message.Message):
    __slots__ = ("position", "words")
    POSITION_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    position: Position
    words: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, position: _Optional[_Union[Position, _Mapping]] = ..., words: _Optional[_Iterable[int]] = ...) -> None: ...

class CursorRecord(_message.Message):
    __slots__ = ("ledger", "mark_ledger", "mark_entry", "ranges", "numbers", "last_active_ms", "batches", "properties")
    LEDGER_FIELD_NUMBER: _ClassVar[int]
    MARK_LEDGER_FIELD_NUMBER: _ClassVar[int]
    MARK_ENTRY_FIELD_NUMBER: _ClassVar[int]
    RANGES_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    LAST_ACTIVE_MS_FIELD_NUMBER: _ClassVar[int]
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    PROPERTIES_FIELD_NUMBER: _ClassVar[int]
    ledger: int
    mark_ledger: int
    mark_entry: int
    ranges: _containers.RepeatedCompositeFieldContainer[AckedRange]
    numbers: _containers.RepeatedCompositeFieldContainer[Number]
    last_active_ms: int
    batches: _containers.RepeatedCompositeFieldContainer[PartlyAcked]
    properties: _containers.RepeatedCompositeFieldContainer[Property]
    def __init__(self, ledger: _Optional[int] = ..., mark_ledger: _Optional[int] = ..., mark_entry: _Optional[int] = ..., ranges: _Optional[_Iterable[_Union[AckedRange, _Mapping]]] = ..., numbers: _Optional[_Iterable[_Union[Number, _Mapping]]] = ..., last_active_ms: _Optional[int] = ..., batches: _Optional[_Iterable[_Union[PartlyAcked, _Mapping]]] = ..., properties: _Optional[_Iterable[_Union[Property, _Mapping]]] = ...) -> None: ...

class CursorSnapshot(_message.Message):
    __slots__ = ("mark_ledger", "mark_entry", "ranges", "numbers", "batches", "bits", "first_entry", "piece")
    MARK_LEDGER_FIELD_NUMBER: _ClassVar[int]
    MARK_ENTRY_FIELD_NUMBER: _ClassVar[int]
    RANGES_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    BITS_FIELD_NUMBER: _ClassVar[int]
    FIRST_ENTRY_FIELD_NUMBER: _ClassVar[int]
    PIECE_FIELD_NUMBER: _ClassVar[int]
    mark_ledger: int
    mark_entry: int
    ranges: _containers.RepeatedCompositeFieldContainer[AckedRange]
    numbers: _containers.RepeatedCompositeFieldContainer[Number]
    batches: _containers.RepeatedCompositeFieldContainer[PartlyAcked]
    bits: _containers.RepeatedCompositeFieldContainer[AckedBits]
    first_entry: int
    piece: bytes
    def __init__(self, mark_ledger: _Optional[int] = ..., mark_entry: _Optional[int] = ..., ranges: _Optional[_Iterable[_Union[AckedRange, _Mapping]]] = ..., numbers: _Optional[_Iterable[_Union[Number, _Mapping]]] = ..., batches: _Optional[_Iterable[_Union[PartlyAcked, _Mapping]]] = ..., bits: _Optional[_Iterable[_Union[AckedBits, _Mapping]]] = ..., first_entry: _Optional[int] = ..., piece: _Optional[bytes] = ...) -> None: ...

class SchemaPosition(_message.Message):
    __slots__ = ("ledger", "entry", "properties")
    LEDGER_FIELD_NUMBER: _ClassVar[int]
    ENTRY_FIELD_NUMBER: _ClassVar[int]
    PROPERTIES_FIELD_NUMBER: _ClassVar[int]
    ledger: int
    entry: int
    properties: _containers.RepeatedCompositeFieldContainer[Property]
    def __init__(self, ledger: _Optional[int] = ..., entry: _Optional[int] = ..., properties: _Optional[_Iterable[_Union[Property, _Mapping]]] = ...) -> None: ...

class SchemaVersion(_message.Message):
    __slots__ = ("version", "position", "hash")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    version: int
    position: SchemaPosition
    hash: bytes
    def __init__(self, version: _Optional[int] = ..., position: _Optional[_Union[SchemaPosition, _Mapping]] = ..., hash: _Optional[bytes] = ...) -> None: ...

class SchemaList(_message.Message):
    __slots__ = ("latest", "versions")
    LATEST_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    latest: SchemaVersion
    versions: _containers.RepeatedCompositeFieldContainer[SchemaVersion]
    def __init__(self, latest: _Optional[_Union[SchemaVersion, _Mapping]] = ..., versions: _Optional[_Iterable[_Union[SchemaVersion, _Mapping]]] = ...) -> None: ...

class SchemaEntry(_message.Message):
    __slots__ = ("schema", "earlier")
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    EARLIER_FIELD_NUMBER: _ClassVar[int]
    schema: bytes
    earlier: _containers.RepeatedCompositeFieldContainer[SchemaVersion]
    def __init__(self, schema: _Optional[bytes] = ..., earlier: _Optional[_Iterable[_Union[SchemaVersion, _Mapping]]] = ...) -> None: ...

class StoredSchema(_message.Message):
    __slots__ = ("id", "user", "type", "data", "created_at_ms", "deleted", "properties")
    ID_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_MS_FIELD_NUMBER: _ClassVar[int]
    DELETED_FIELD_NUMBER: _ClassVar[int]
    PROPERTIES_FIELD_NUMBER: _ClassVar[int]
    id: str
    user: str
    type: int
    data: bytes
    created_at_ms: int
    deleted: bool
    properties: _containers.RepeatedCompositeFieldContainer[Property]
    def __init__(self, id: _Optional[str] = ..., user: _Optional[str] = ..., type: _Optional[int] = ..., data: _Optional[bytes] = ..., created_at_ms: _Optional[int] = ..., deleted: _Optional[bool] = ..., properties: _Optional[_Iterable[_Union[Property, _Mapping]]] = ...) -> None: ...
