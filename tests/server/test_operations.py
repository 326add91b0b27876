import json
import os
import subprocess
import sys
from pathlib import Path


def test_the_log_can_be_json(tmp_path):
    (config := tmp_path / "broker.conf").write_text("numIOThreads=4\n")
    arguments = [f"--data-dir={tmp_path}", "--port=0", "--web-port=0", f"--config={config}", "--log-format=json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", "turnout", "standalone", *arguments], **pipes) as broker:
        broker.stdout.readline()
        broker.terminate()
        lines = [json.loads(line) for line in broker.stderr]
    assert (lines[0]["level"], "numIOThreads" in lines[0]["message"]) == ("WARNING", True)
    assert lines[-1]["message"] == "stopping"


def test_the_shell_completes_groups_and_verbs():
    asked = {"_TURNOUT_COMPLETE": "bash_complete", "COMP_WORDS": "turnout admin migrations ro", "COMP_CWORD": "3"}
    command = Path(sys.executable).with_name("turnout")
    assert subprocess.check_output([command], env=os.environ | asked, text=True) == "plain,rollback\n"
