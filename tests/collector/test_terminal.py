"""A watched program at a real terminal."""

import signal
import sys

import pexpect

LAUNCHER = (
    "from workbench.jobs import gpu; gpu.require_gpu = lambda **_: None; from workbench.cli.main import main; main()"
)
PROGRAM = """
import getpass, os, sys, time
print("terminals", [stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr)], os.get_terminal_size().columns)
print("hello", input("name? "), len(getpass.getpass("phrase? ")))
try:
    print("waiting")
    time.sleep(60)
except KeyboardInterrupt:
    print("shut down in order")
    sys.exit(7)
"""


def test_prompts_and_ctrl_c_work_and_the_log_is_kept(lab, tmp_path):
    (tmp_path / "main.py").write_text(PROGRAM)
    shell = f'"$0" -c "{LAUNCHER}" watch -- "$0" {tmp_path}/main.py; echo "exit $?"; stty -a'
    screen = pexpect.spawn("sh", ["-c", f"trap : INT; {shell}", sys.executable], encoding="utf-8", dimensions=(30, 97))
    screen.expect_exact("terminals [True, True, True] 97\r\n")
    for prompt, answer in (("name? ", "Ada"), ("phrase? ", "open sesame")):
        screen.expect_exact(prompt)
        screen.sendline(answer)
    screen.expect_exact("waiting")
    screen.sendintr()
    for shown in ("shut down in order", "exit status 7", "exit 3", " icanon "):
        screen.expect_exact(shown)
    screen.expect(pexpect.EOF)
    (run,) = lab.runs.find()
    log = lab.runs.log(run.id)
    assert "name? Ada\n" in log and "hello Ada 11\n" in log and "sesame" not in log
    assert (run.status, run.name, run.summary.exit_status) == ("cancelled", "main.py", 7)


def test_signals_and_descriptors_reach_the_program(lab, tmp_path):
    (tmp_path / "main.py").write_text(
        "import os, signal, time\n"
        "signal.signal(signal.SIGUSR1, lambda *_: print('warned'))\n"
        "signal.signal(signal.SIGTERM, lambda *_: (print('saved'), os._exit(0)))\n"
        "print(os.read(9, 6).decode())\n"
        "time.sleep(60)\n"
    )
    shell = f'exec "$0" -c "{LAUNCHER}" watch {tmp_path}/main.py 9<{tmp_path}/main.py'
    screen = pexpect.spawn("sh", ["-c", shell, sys.executable], encoding="utf-8")
    for shown, then in (("import", signal.SIGUSR1), ("warned", signal.SIGTERM)):
        screen.expect_exact(shown)
        screen.kill(then)
    screen.expect_exact("saved")
    screen.expect(pexpect.EOF)
    assert lab.runs.find()[0].status == "cancelled"
