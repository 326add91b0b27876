import codecs
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.seeded import seeded
from turnout.model.errors import BadSettings
from turnout.model.settings import FIELDS_BY_KEY, Settings
from turnout.model.settings_file import load_settings

CLEAN = {
    "clusterName": "blue",
    "brokerServicePort": "7000",
    "brokerDeduplicationEnabled": "true",
    "allowAutoTopicCreation": "false",
    "metadataStoreUrl": "sqlite:///srv/données/m.db",
    "pipeline.conf.spark.executor.memory": "2g",
}
MEANT = Settings(
    cluster_name="blue",
    port=7000,
    deduplication=True,
    auto_create_topics=False,
    metadata_url="sqlite:///srv/données/m.db",
    spark_conf=(("spark.executor.memory", "2g"),),
)


def load(data, **environment):
    return load_settings(Settings(), data if isinstance(data, bytes) else data.encode(), "broker.conf", environment)


@seeded
@given(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["=", " = ", "\t=\t", ": "]),
    st.sampled_from(["", " ", "\t "]),
    st.sampled_from([str.lower, str.upper, str.title]),
    st.sampled_from(["{}", '"{}"']),
    st.booleans(),
)
def test_a_file_reads_the_same_however_it_was_saved(encoding, newline, equals, pad, case, quoting, ends_its_line):
    lines = [
        pad + key + equals + quoting.format(case(value) if value in ("true", "false") else value) + pad
        for key, value in CLEAN.items()
    ]
    text = newline.join([lines[0], "", f"{pad}# brokerServicePort=1", *lines[1:]]) + newline * ends_its_line
    assert load(text.encode(encoding)) == (MEANT, [])


def test_a_variable_outranks_the_file_and_a_later_line_an_earlier():
    text = "webServicePort=1\nwebServicePort=2\nbrokerServicePort=3"
    settings, _ = load(text, PULSAR_PREFIX_brokerServicePort="4", webServicePort="5")
    assert (settings.web_port, settings.port) == (2, 4)


def test_a_comment_after_a_value_is_not_part_of_it():
    settings, _ = load('metadataStoreUrl=sqlite:///a#1.db  # moved\nclusterName="blue" # ours\nwebServicePort=1 # web')
    assert (settings.metadata_url, settings.cluster_name, settings.web_port) == ("sqlite:///a#1.db", "blue", 1)


def test_keys_without_effect_are_listed_unless_they_are_empty():
    assert load("numIOThreads=4\nnumHttpServerThreads=\nauthenticationEnabled=false") == (Settings(), ["numIOThreads"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("brokerServicePort=six", "line 2: brokerServicePort must be a whole number, not 'six'"),
        ("brokerServicePort=70000", "must be at most 65535"),
        ("keepAliveIntervalSeconds=nan", "must be at least 0"),
        ("keepAliveIntervalSeconds=0,5", "must be a number"),
        ("allowAutoTopicCreation=maybe", "must be true or false"),
        ("allowAutoTopicCreationType=both", "must be one of non-partitioned, partitioned"),
        ("managedLedgerDefaultAckQuorum=3", "must not rise"),
        ("encryptionRequireOnProducer=True", "encryptionRequireOnProducer is set"),
        ("hunter2", "line 2: expected key=value$"),
    ],
)
def test_a_bad_line_is_named_with_its_fault(line, cause):
    with pytest.raises(BadSettings, match=cause):
        load(f"# settings\n{line}\n")


@seeded
@given(st.sampled_from([b"", codecs.BOM_UTF8, codecs.BOM_UTF16_BE]), st.sampled_from(list(FIELDS_BY_KEY)), st.binary())
def test_no_bytes_get_past_as_anything_but_settings_or_a_clear_error(mark, key, value):
    with suppress(BadSettings):
        settings, _ = load(mark + key.encode() + b"=" + value)
        assert type(getattr(settings, FIELDS_BY_KEY[key].name)) is type(FIELDS_BY_KEY[key].default)
