import termios

from yurt.cli.session import Escapes

from harness import shell_task
from single import FOREVER, IDLE, batch, service, until_exists


def test_status_shows_use_and_events(op, yurt):
    alloc = op.start(service(group={"Networks": [{"DynamicPorts": [{"Label": "http"}]}]}))
    output = yurt("alloc status -stats -verbose", alloc["ID"][:8])
    for phrase in ("http yes 127.0.0.1:", 'Task "main" is "running"', "/20 MHz", "Memory Stats\nRSS", "final score"):
        assert phrase in output
    assert "main running Started" in yurt("alloc status -short", alloc["ID"])


def test_a_tail_counts_lines_exactly_however_long_they_are(op, yurt):
    alloc = op.finish(batch("printf 'a\\n%050000d\\n\\033z' 0 | tee local/file"))
    op.wait_log(alloc, "z")
    assert yurt("logs -tail -n 2", alloc["ID"]) == "0" * 50000 + "\n\x1bz"
    assert yurt("alloc fs -tail", alloc["ID"], "main/local/file") == "a\n" + "0" * 50000 + "\n\x1bz"
    assert yurt("alloc fs -c=1 -job", alloc["JobID"], "main/local/file") == "z"
    assert " 50005 " in yurt("alloc fs -H", alloc["ID"], "main/local")
    assert "no such file" in yurt("alloc fs", alloc["ID"], "absent", code=1)


def test_following_gives_what_comes_later(op, yurt, tmp_path):
    script = f"seq 3 | tee local/f; {until_exists(tmp_path / 'go')}; echo 4 | tee -a local/f; echo oops >&2"
    alloc = op.start(batch(script))
    op.wait_log(alloc, "3")
    logs, file = yurt.start("logs -f -n 1", alloc["ID"]), yurt.start("alloc fs -f -n 1", alloc["ID"], "main/local/f")
    assert (logs.stdout.readline(), file.stdout.readline()) == ("3\n", "3\n")
    (tmp_path / "go").touch()
    assert file.stdout.readline() == "4\n"
    assert (logs.stdout.read(), logs.stderr.read(), logs.wait()) == ("4\n", "oops\n", 0)


def test_a_task_must_be_named_when_there_are_several(op, yurt):
    alloc = op.start(service(FOREVER, shell_task(f"trap 'echo poked' USR1; {IDLE}", "side")))
    assert 'Its tasks are: "main", "side"' in yurt("logs", alloc["ID"], code=1)
    op.wait_log(alloc, "ready", "side")
    yurt("alloc signal -s SIGUSR1", alloc["ID"], "side")
    op.wait_log(alloc, "poked", "side")
    yurt("alloc restart -task side", alloc["ID"])
    op.wait_log(alloc, "ready", "side", times=2)
    op.wait_eval(yurt("alloc stop -detach", alloc["ID"]).strip())
    assert op.fresh(alloc)["DesiredStatus"] == "stop"


def test_exec_passes_streams_flags_and_the_exit_code(op, yurt):
    alloc, text = op.start(service()), "line\n" * 100_000
    done = yurt.run("exec", alloc["ID"][:8], "sh", "-c", "cat; echo $NOMAD_TASK_NAME >&2; exit 7", stdin=text, code=7)
    assert (done.stdout == text, done.stderr) == (True, "main\n")
    assert yurt("alloc exec -i=false -job", alloc["JobID"], "cat", stdin="unread") == ""


def test_exec_at_a_terminal_follows_its_size_and_gives_it_back(op, yurt):
    terminal = yurt.at_terminal("exec", op.start(service())["ID"], "env", "PS1=prompt:", "sh")
    terminal.expect("prompt:")
    terminal.type("stty size\r")
    terminal.expect("24 100")
    terminal.type("trap 'stty size' WINCH; echo $((6 * 7)); while :; do sleep 0.05 & wait; done\r")
    terminal.expect("42")
    terminal.resize(30, 90)
    terminal.expect("30 90")
    terminal.type("~.")
    assert terminal.process.wait(30) == 0
    assert termios.tcgetattr(terminal.keyboard)[3] & termios.ICANON


def test_the_escape_character_counts_only_at_the_start_of_a_line():
    escapes = Escapes(b"~")
    assert [escapes.filter(keys) for keys in (b"a~.\r", b"~~.\r~", b"/\r~", b".")] == [b"a~.\r", b"~.\r", b"~/\r", None]


def test_an_action_finds_its_own_task(op, yurt):
    action = {"Name": "greet", "Command": "/bin/sh", "Args": ["-c", "echo from $NOMAD_TASK_NAME; exit 3"]}
    job_id = op.start(service(FOREVER, shell_task(FOREVER, "side", Actions=[action])))["JobID"]
    assert yurt("job action -job", job_id, "greet", code=3) == "from side\n"
    assert 'did you mean "greet"?' in yurt("job action -job", job_id, "gret", code=1)
