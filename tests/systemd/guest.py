"""A virtual machine with a real systemd, and no network."""

import base64
import os
import select
import subprocess
import time

from harness import ROOT, TIMEOUT, read_until, run

IMAGE = ROOT / "build" / "guest"
BOOT_TIMEOUT = 600


class Guest:
    """Its disk is a copy of the image, and it sees `share`, read-only, at /mnt."""

    def __init__(self, folder, share):
        self.folder = folder
        run("cp", "--sparse=always", IMAGE / "root.img", folder)
        path = {"PATH": os.environ["PATH"] + ":/usr/sbin"}
        run("mke2fs", "-q", "-t", "ext4", "-d", share, folder / "share.img", "128M", env=path)

    def boot(self):
        # fmt: off
        command = [
            "qemu-system-x86_64", "-accel", "tcg", "-m", "1G", "-nodefaults", "-display", "none",
            "-no-reboot", "-device", "virtio-rng-pci",
            "-kernel", IMAGE / "vmlinuz", "-initrd", IMAGE / "initrd.img",
            "-append", "root=/dev/vda rw console=ttyS0 quiet panic=-1",
            "-drive", "file=root.img,format=raw,if=virtio",
            "-drive", "file=share.img,format=raw,if=virtio,readonly=on",
            "-serial", "file:console.log", "-serial", "stdio",
        ]
        # fmt: on
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, cwd=self.folder, bufsize=0, **pipes)
        assert select.select([self.process.stdout], [], [], BOOT_TIMEOUT)[0], "see console.log"
        read_until(self.process.stdout, lambda data: data.endswith(b"ready\n"))

    def cut_power(self):
        self.process.kill()
        self.process.communicate()

    def shut_down(self):
        self.process.communicate(base64.b64encode(b"systemctl poweroff") + b"\n", timeout=TIMEOUT)

    def attempt(self, script):
        """Runs a script as root, up to its first failure, and gives its status and output."""
        self.process.stdin.write(base64.b64encode(script.encode()) + b"\n")
        answer = read_until(self.process.stdout, lambda data: data.endswith(b"\n"))
        status, output = answer.split(b" ")
        return int(status), base64.b64decode(output).decode(errors="replace").strip()

    def run(self, script):
        status, output = self.attempt(script)
        assert status == 0, f"{script}\n{output}"
        return output

    def fail(self, script):
        status, output = self.attempt(script)
        assert status != 0, f"{script}\n{output}"
        return output

    def wait_for(self, script):
        deadline = time.monotonic() + TIMEOUT
        while self.attempt(script)[0] != 0:
            assert time.monotonic() < deadline, f"it never held: {script}"
            time.sleep(0.2)

    def write(self, path, text, append=False):
        redirect = ">>" if append else ">"
        self.run(f"mkdir -p $(dirname {path}); cat {redirect} {path} <<'END'\n{text}\nEND")
