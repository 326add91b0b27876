import importlib
import re
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2
from grpc_tools import protoc

from turnout.protocol import pb

FOLDER = Path(pb.__file__).parent
each_source = pytest.mark.parametrize("source", sorted(FOLDER.glob("*.proto")), ids=lambda path: path.name)


def without_json_names(message):
    for field in message.field:
        field.ClearField("json_name")
    for nested in message.nested_type:
        without_json_names(nested)


@each_source
def test_generated_code_matches_its_source(source, tmp_path):
    """If not, run `make protos`. Descriptors are compared, since the code around them names protoc's version."""
    outputs = [f"--descriptor_set_out={tmp_path}/set", f"--pyi_out={tmp_path}"]
    assert protoc.main(["protoc", f"-I{FOLDER.parents[2]}", *outputs, str(source)]) == 0
    (fresh,) = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    for message in fresh.message_type:
        without_json_names(message)
    module = importlib.import_module(f"{pb.__name__}.{source.stem}_pb2")
    assert descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb) == fresh
    assert (FOLDER / f"{source.stem}_pb2.pyi").read_text() == next(tmp_path.rglob("*.pyi")).read_text()


@each_source
def test_every_message_and_enum_names_its_counterpart_or_is_marked_as_turnouts_own(source):
    definitions = re.findall(r"^((?: *//.*\n)*) *(?:message|enum) (\w+)", source.read_text(), re.M)
    origin = re.compile(r" *// ((Pulsar's|BookKeeper's) `[\w.]+`|Turnout's own)")
    assert definitions
    assert [name for comment, name in definitions if not origin.match(comment)] == []
