"""The packages under a real systemd. The tests share one machine, and the last purges them."""

import json

import pytest

SOCKET = "/run/tensord/tensord.sock"
HEALTH = f"curl --silent --show-error --fail --unix-socket {SOCKET} http://localhost/healthz"
DEVICES = {"CPU", "SHM", "DISK"}


def show(guest, key, unit="tensord.service"):
    return guest.run(f"systemctl show --value --property={key} {unit}")


def journal(guest, *flags):
    """What the daemon has logged in this test."""
    since = '--cursor="$(cat cursor)"'
    return guest.run(f"journalctl --sync; journalctl -q -t tensord {since} {' '.join(flags)}")


def configure(guest, text):
    guest.run("touch changed")
    guest.write("/etc/tensord/tensord.conf", text, append=True)


def drop_in(guest, unit, text):
    guest.write(f"/etc/systemd/system/{unit}.d/test.conf", text)
    guest.run("touch changed; systemctl daemon-reload")


def fill(guest):
    """Puts a bundle on each device, named after it, and gives their versions."""
    for device in DEVICES:
        guest.run(f"tensorctl send /mnt/data.npy --name {device} --device {device}:0")
    return versions(guest)


def versions(guest, flags=""):
    listing = json.loads(guest.run(f"tensorctl ls --json {flags}"))
    return {bundle["name"]: bundle["version"] for bundle in listing if bundle["name"] in DEVICES}


def assert_kept(guest, before, devices=DEVICES):
    assert versions(guest) == {device: before[device] for device in devices}
    for device in devices:
        guest.run(f"tensorctl get {device} -o - | cmp - /mnt/data.npy")


def wait_for_another_daemon(guest, old):
    guest.wait_for(f"[ $(pgrep -x tensord) != {old} ] && systemctl is-active tensord")


def install_credentials(guest, certificate, token):
    guest.run(f"""
        install -m 644 /mnt/{certificate}.pem /etc/tensord/server.pem
        install -o tensord -m 400 /mnt/{certificate}.key /etc/tensord/server.key
        [ -e {token} ] || (umask 077; openssl rand -hex 32 > {token})
        echo read-write $(cat {token}) | install -o tensord -m 400 /dev/stdin /etc/tensord/tokens
    """)


def use_credentials(guest):
    install_credentials(guest, "first", "old-token")
    files = {"tls-cert": "server.pem", "tls-key": "server.key", "tokens": "tokens"}
    configure(guest, "\n".join(f"{key} = /etc/tensord/{name}" for key, name in files.items()))


def remote(certificate, token):
    flags = f"--tls-ca /mnt/{certificate}-ca.pem --token-file {token} --timeout 20s"
    return f"tensorctl send /mnt/data.npy --server tls:localhost:2222 {flags}"


def test_installing_starts_it_on_the_unix_socket_alone(guest):
    assert show(guest, "ActiveState") == "active"
    assert show(guest, "StatusText")
    assert guest.run("ps -o user=,group= -C tensord").split() == ["tensord", "tensord"]
    assert guest.run("ss --no-header --listening --tcp --udp") == ""
    (listener,) = guest.run("ss --listening --unix --processes | grep tensord").splitlines()
    assert SOCKET in listener
    assert guest.run(f"stat -c '%a %G' {SOCKET}") == "660 tensord"
    assert guest.run("findmnt -n -o FSTYPE /run/tensord/shm") == "tmpfs"
    assert "tensord_" in guest.run(HEALTH.replace("healthz", "metrics"))
    guest.run("tensorctl status")


def test_a_connection_starts_it_and_a_stop_loses_nothing(guest):
    before = fill(guest)
    guest.run("systemctl stop tensord")
    assert (show(guest, "ActiveState"), show(guest, "Result")) == ("inactive", "success")
    guest.run(HEALTH)
    assert show(guest, "ActiveState") == "active"
    assert_kept(guest, before)


def test_a_member_of_the_group_maps_and_an_outsider_cannot(guest):
    guest.run("/mnt/weights trainer 1")
    for device in "DISK:0", "SHM:0":
        guest.run(f"tensorctl mv policy --device {device}")
        assert "diagonal 1" in guest.run("runuser -u member /mnt/weights actor 1")
        path = json.loads(guest.run("tensorctl stat policy --json"))["path"]
        assert "Permission denied" in guest.fail(f"runuser -u outsider cat {path}")
        assert "Permission denied" in guest.fail(f"runuser -u member rm {path}")
    assert "Permission denied" in guest.fail("runuser -u outsider /mnt/weights actor 1")


def test_a_restart_loses_nothing_and_connections_wait_through_it(guest):
    before = fill(guest)
    gate = "/bin/sh -c 'until [ -e /run/go ]; do sleep 0.2; done'"
    drop_in(guest, "tensord.service", f"[Service]\nExecStartPre={gate}")
    guest.run("systemctl restart --no-block tensord")
    guest.wait_for("systemctl show tensord | grep SubState=start-pre")
    # curl, unlike tensorctl, would not try again.
    guest.run(f"({HEALTH} && touch answered) &")
    guest.wait_for(f"ss --listening --unix src {SOCKET} | grep -E 'LISTEN +1 '")
    guest.run("touch /run/go")
    guest.wait_for("rm answered")
    assert_kept(guest, before)


def test_a_restart_finishes_a_send_in_flight(guest):
    old = show(guest, "MainPID")
    guest.run("""
        {
          head -c 4M /mnt/data.npy
          systemctl restart --no-block tensord
          until systemctl show tensord | grep -q ActiveState=deactivating; do sleep 0.1; done
          tail -c +$((4 * 1024 * 1024 + 1)) /mnt/data.npy
        } | tensorctl send - --name late
    """)
    wait_for_another_daemon(guest, old)
    guest.run("tensorctl get late --take -o - | cmp - /mnt/data.npy")


def test_slow_saving_and_restoring_outlast_the_time_limits(guest):
    slow = "IOReadBandwidthMax=/dev/vda 1M\nIOWriteBandwidthMax=/dev/vda 1M"
    drop_in(guest, "tensord.service", f"[Service]\nTimeoutSec=10s\nWatchdogSec=8s\n{slow}")
    configure(guest, "stop-timeout = 3s")
    guest.run("systemctl restart tensord")
    before = fill(guest)
    guest.run("tensorctl cp CPU more")
    # A send that never ends keeps the loops running for a while after the stop has begun.
    guest.run("(head -c 4M /mnt/data.npy; touch begun; sleep 20) | tensorctl send - -n stuck &")
    guest.wait_for("rm begun")
    for verb in "stop", "start":
        guest.run("echo 1 > /proc/sys/vm/drop_caches")
        assert int(guest.run(f"systemctl {verb} tensord; echo $SECONDS").split()[-1]) > 10
        assert show(guest, "Result") == "success"
    guest.run("tensorctl rm more")
    drop_in(guest, "tensord.service", "")
    assert_kept(guest, before)


def test_kill_9_keeps_shm_and_disk(guest):
    before, old = fill(guest), show(guest, "MainPID")
    guest.run(f"kill -9 {old}")
    wait_for_another_daemon(guest, old)
    assert_kept(guest, before, {"SHM", "DISK"})


def test_the_watchdog_spares_an_idle_daemon_and_replaces_a_hung_one(guest):
    drop_in(guest, "tensord.service", "[Service]\nWatchdogSec=6s")
    guest.run("systemctl restart tensord")
    before, old = fill(guest), show(guest, "MainPID")
    guest.run("sleep 12")
    assert show(guest, "MainPID") == old
    guest.run(f"kill -STOP {old}")
    wait_for_another_daemon(guest, old)
    assert "Watchdog timeout" in guest.run("journalctl -u tensord")
    assert_kept(guest, before, {"SHM", "DISK"})


def test_reload_takes_good_credentials_and_keeps_them_through_bad_ones(guest):
    use_credentials(guest)
    configure(guest, "listen = tls:0.0.0.0:2222")
    guest.run("systemctl restart tensord")
    before, daemon = fill(guest), show(guest, "MainPID")
    guest.run(remote("first", "old-token"))
    guest.fail("runuser -u member cat /etc/tensord/tokens")

    install_credentials(guest, "second", "new-token")
    guest.run("systemctl reload tensord")
    guest.wait_for(remote("second", "new-token"))
    guest.fail(remote("second", "old-token"))
    guest.fail(remote("first", "new-token"))

    for name in "tokens", "server.pem":
        guest.run(f"echo nonsense > /etc/tensord/{name}")
        guest.fail("systemctl reload tensord")
        guest.run(f"kill -HUP {daemon}")
        assert name in journal(guest, f"_PID={daemon}", "--priority=warning")
        guest.run(remote("second", "new-token"))
        install_credentials(guest, "second", "new-token")

    assert (show(guest, "MainPID"), show(guest, "ActiveState")) == (daemon, "active")
    assert guest.run("cat new-token") not in journal(guest)
    assert_kept(guest, before)


def test_a_socket_drop_in_adds_a_port_under_the_same_rules(guest):
    before = fill(guest)
    drop_in(guest, "tensord.socket", "[Socket]\nListenStream=0.0.0.0:2222")
    guest.run("systemctl stop tensord.socket")
    guest.fail("systemctl start tensord")
    assert "allow" in journal(guest, "--priority=err")
    use_credentials(guest)
    guest.run("systemctl restart tensord.socket tensord")
    guest.run(remote("first", "old-token"))
    guest.fail("tensorctl ls --server 127.0.0.1:2222")
    assert_kept(guest, before)


def test_a_loopback_port_admits_root_and_the_service_s_user_alone(guest):
    drop_in(guest, "tensord.socket", "[Socket]\nListenStream=127.0.0.1:2222")
    guest.run("systemctl restart tensord.socket tensord")
    ls = "tensorctl ls --server 127.0.0.1:2222"
    guest.run(f"{ls} && runuser -u tensord -- {ls}")
    guest.fail(f"runuser -u member -- {ls}")
    guest.wait_for("journalctl -u tensord | grep 'the peer is another user'")


@pytest.fixture
def trainer(guest):
    """Another host, which is a network namespace. Its daemon is for the test to start."""
    guest.run("""
        ip netns add trainer
        ip link add near type veth peer name far netns trainer
        ip address add 192.0.2.2/24 dev near && ip link set near up
        ip -n trainer address add 192.0.2.1/24 dev far && ip -n trainer link set far up
        echo 192.0.2.1 trainer >> /etc/hosts
    """)
    yield
    guest.attempt("systemctl stop origin")
    guest.run("ip netns delete trainer; rm -rf /run/origin*; sed -i /trainer/d /etc/hosts")


def test_two_lines_make_it_a_follower(guest, trainer):
    ready = HEALTH.replace("healthz", "readyz")
    configure(guest, "follow = trainer:2222\nallow = 192.0.2.0/24")
    guest.run("systemctl restart tensord")
    assert "503" in guest.fail(ready)

    origin = "--server unix:/run/origin.sock"
    guest.run("""
        systemd-run --unit origin -p Type=notify -p NetworkNamespacePath=/run/netns/trainer \
          tensord --listen unix:/run/origin.sock --listen 192.0.2.1:2222 --allow 192.0.2.0/24 \
          --shm-dir /run/origin-shm --state-dir /run/origin-state
    """)
    guest.wait_for(ready)
    for device in DEVICES:
        guest.run(f"tensorctl send /mnt/data.npy {origin} -n {device} -d {device}:0 --wait-for 1")
    sent = versions(guest, origin)
    assert_kept(guest, sent)
    assert "/run/tensord/shm/" in guest.run("runuser -u member -- tensorctl stat SHM")
    assert "trainer:2222" in guest.fail("tensorctl rm SHM")

    guest.run("systemctl stop origin; systemctl restart tensord")
    assert_kept(guest, sent)


def test_a_bad_configuration_is_logged_as_an_error_and_not_retried(guest):
    guest.run("systemctl restart tensord")
    assert "listening on" in journal(guest, "--priority=info..notice")
    assert journal(guest, "--priority=warning") == ""
    configure(guest, "colour = blue")
    guest.fail("systemctl restart tensord")
    line = guest.run("wc -l < /etc/tensord/tensord.conf")
    assert f"tensord.conf:{line}:" in journal(guest, "--priority=err")
    assert (show(guest, "ActiveState"), show(guest, "NRestarts")) == ("failed", "0")


def test_it_starts_again_after_too_many_failures(guest):
    before = fill(guest)
    drop_in(guest, "tensord.service", "[Unit]\nStartLimitIntervalSec=1h")
    configure(guest, "colour = blue")
    guest.run("systemctl stop tensord")
    guest.fail(HEALTH)
    assert show(guest, "ActiveState", "tensord.socket") == "failed"
    guest.run("cp original.conf /etc/tensord/tensord.conf")
    guest.run("systemctl reset-failed 'tensord.*'; systemctl start tensord")
    assert_kept(guest, before)


def test_the_shm_file_system_can_be_resized_in_use(guest):
    before = fill(guest)
    drop_in(guest, "run-tensord-shm.mount", "[Mount]\nOptions=mode=0750,size=500M")
    guest.run("systemctl reload run-tensord-shm.mount")
    assert guest.run("findmnt -n -o SIZE /run/tensord/shm") == "500M"
    assert_kept(guest, before)


def test_the_sandbox_allows_a_socket_with_a_group_of_its_own(guest):
    drop_in(guest, "tensord.service", "[Service]\nSupplementaryGroups=users\nRuntimeDirectory=own")
    configure(guest, "listen = unix:/run/own/sock\nsocket-group = users")
    guest.run("systemctl restart tensord; tensorctl ls --server unix:/run/own/sock")
    assert guest.run("stat -c %G /run/own/sock") == "users"


def test_the_sandbox_allows_blas(guest):
    guest.run("""
        tensorctl send /mnt/matrix.npy
        tensorctl call MatMul --arg matrix --arg matrix --into product
        tensorctl get product --format npy -o - | cmp - /mnt/product.npy
    """)


def test_the_gpu_drop_in_is_harmless_without_a_gpu(guest):
    drop_in(guest, "tensord.service", guest.run("cat /usr/share/tensord/systemd/gpu.conf"))
    before = fill(guest)
    guest.run("systemctl restart tensord")
    assert_kept(guest, before)


def test_an_upgrade_loses_nothing_and_leaves_the_socket_open(guest):
    configure(guest, "# A local change.")
    before, old = fill(guest), show(guest, "MainPID")
    socket = show(guest, "InvocationID", "tensord.socket")
    guest.run("dpkg --install /mnt/tensord_*.deb")
    assert show(guest, "MainPID") not in (old, "0")
    assert show(guest, "InvocationID", "tensord.socket") == socket
    guest.run("grep 'A local change' /etc/tensord/tensord.conf")
    assert_kept(guest, before)


def test_a_reboot_keeps_cpu_and_disk(guest):
    before = fill(guest)
    guest.shut_down()
    guest.boot()
    assert show(guest, "ActiveState") == "active"
    assert_kept(guest, before, {"CPU", "DISK"})


def test_a_power_cut_keeps_disk(guest):
    guest.run("sync")
    before = fill(guest)
    guest.cut_power()
    guest.boot()
    assert_kept(guest, before, {"DISK"})


def test_removing_keeps_every_bundle_and_purging_those_on_disk(guest):
    before = fill(guest)
    guest.run("dpkg --remove tensord")
    guest.fail("pgrep -x tensord")
    guest.fail(f"test -e {SOCKET}")
    guest.run("dpkg --install /mnt/tensord_*.deb")
    assert_kept(guest, before)

    assert "Keeping the bundles in /var/lib/tensord" in guest.run("dpkg --purge tensord")
    guest.fail("mountpoint /run/tensord/shm")
    guest.run("dpkg --install /mnt/tensord_*.deb")
    assert_kept(guest, before, {"CPU", "DISK"})
