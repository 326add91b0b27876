import pytest

from turnout.config.process_ports import on_free_ports, open_ports, settings_per_process
from turnout.config.settings import Settings
from turnout.errors import BadSettings

TLS = {"tls_certificate_path": "broker.pem", "tls_key_path": "broker.key"}


def ports(settings, count, step=1):
    return [list(open_ports(each).values()) for each in settings_per_process(settings, count, step)]


def test_each_process_takes_the_next_ports_and_closed_ones_stay_closed():
    assert ports(Settings(), 3) == [[6650, 8080], [6651, 8081], [6652, 8082]]


def test_the_step_holds_for_tls_ports_too():
    settings = Settings(tls_port=6651, web_tls_port=8443, **TLS)
    assert ports(settings, 2, step=10) == [[6650, 6651, 8080, 8443], [6660, 6661, 8090, 8453]]


def test_a_port_that_is_left_to_the_kernel_stays_so():
    assert ports(Settings(port=0), 2) == [[0, 8080], [0, 8081]]
    assert open_ports(on_free_ports(Settings(port=-1, tls_port=6651, **TLS))) == {
        "brokerServicePortTls": 0,
        "webServicePort": 0,
    }


def test_advertised_listeners_move_with_the_ports():
    listeners = "in:pulsar://[fd00::5]:6650, out:pulsar://gate-1.example:16650/,out:pulsar+ssl://10.0.0.5:17000"
    _, second = settings_per_process(Settings(advertised_listeners=listeners), 2, 5)
    assert second.advertised_listeners == (
        "in:pulsar://[fd00::5]:6655,out:pulsar://gate-1.example:16655/,out:pulsar+ssl://10.0.0.5:17005"
    )


def test_listeners_on_different_hosts_may_use_the_same_ports():
    settings = Settings(advertised_listeners="a:pulsar://a.example:7000,b:pulsar://b.example:7001")
    assert len(settings_per_process(settings, 3, 1)) == 3


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (
            Settings(tls_port=6651, **TLS),
            "6651 would be both brokerServicePort of broker 1 and brokerServicePortTls of broker 0. "
            "Set the ports further apart, or use --port-step 2",
        ),
        (Settings(web_port=6652), "6652 would be both brokerServicePort of broker 2 and webServicePort of broker 0"),
        (Settings(web_port=6650), "port 6650 is given twice"),
        (Settings(web_port=65534), "webServicePort of broker 2 would be 65536, and ports end at 65535"),
        (Settings(advertised_listeners="a:pulsar://a.example:65535"), "listener 'a' of broker 2 would be 65537"),
        (
            Settings(advertised_listeners="a:pulsar://Gate.example:7000,b:pulsar+ssl://gate.example:7001"),
            "7001 would be both the port of the advertised listener 'a' of broker 1 and the TLS port of",
        ),
        (Settings(port=0, advertised_listeners="a:pulsar://a.example:7000"), "cannot share advertisedListeners"),
    ],
)
def test_settings_that_three_processes_cannot_share_are_refused(settings, cause):
    with pytest.raises(BadSettings) as refusal:
        settings_per_process(settings, 3, 1)
    assert cause in str(refusal.value)
