"""Sends `ragweir up` SIGHUP, and reads its verdict."""

import json
import signal


class Reloader:
    def __init__(self, gateway):
        self._process = gateway.process
        command = self._process.command
        self.policy_file = self._process.cwd / command[command.index("--policy") + 1]

    async def reload(self, new_policy=None):
        """What `up` then says."""
        if new_policy:
            self.policy_file.write_text(json.dumps(new_policy))
        before = len(self._verdicts())
        self._process.popen.send_signal(signal.SIGHUP)
        return (await self._process.until(lambda: self._verdicts()[before:]))[0]

    def _verdicts(self):
        return [
            line for line in self._process.log.splitlines() if " reloaded " in line or " the reload " in line
        ]
