from yurt.drivers.testing import DriverContract


class TestShell(DriverContract):
    name = "shell"

    def printing(self, word, exit_code):
        return {"script": f"echo {word}; exit {exit_code}"}

    def idling(self):
        return {"script": "exec sleep 3600"}
