"""Apache Pulsar's own `pulsar-admin` changes dynamic settings."""

import pytest

from tests.support.jvm.process import Jvm
from tests.support.reloading import CONFIG, in_force
from turnout.testing import standalone

pytestmark = [pytest.mark.jvm, pytest.mark.compat, pytest.mark.timeout(600)]


def test_pulsar_admin_drives_dynamic_settings(tmp_path):
    def brokers(*words):
        tool = Jvm(tmp_path / "java", "tools", "org.apache.pulsar.admin.cli.PulsarAdminTool", config, "brokers", *words)
        tool.log.unlink(missing_ok=True)
        return tool.run()

    with standalone() as cluster:
        (config := tmp_path / "client.conf").write_text(f"webServiceUrl={cluster.admin_url}\n")
        assert "superUserRoles" in brokers("list-dynamic-config")
        brokers("update-dynamic-config", "--config", "superUserRoles", "--value", roles := "ops/ann, bob+ci@example")
        assert in_force(cluster.admin, "superUserRoles") == roles
        assert roles in brokers("get-all-dynamic-config")
        assert roles in brokers("get-runtime-config")
        brokers("delete-dynamic-config", "--config", "superUserRoles")
        assert cluster.admin.get(f"{CONFIG}/values") == {}
