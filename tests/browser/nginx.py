"""The shipped nginx configuration, in front of a test's system."""

from tests.harness.processes import ROOT, Process, program


def front_door(system, port, edit=lambda text: text):
    """Start nginx on `port`, in front of the system's last API and its first broadcaster."""
    text = edit((ROOT / "deploy/nginx.conf").read_text())
    temporary = "".join(
        f"{kind}_temp_path {kind}-{port};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    for shipped, ours in {
        "api:8000": f"127.0.0.1:{system.apis[-1].port}",
        "broadcaster:8001": f"127.0.0.1:{system.broadcasters[0].port}",
        "listen 8080": f"listen 127.0.0.1:{port}",
        "/tmp/nginx.pid": f"nginx-{port}.pid",
        "http {": "http {" + temporary,
    }.items():
        assert shipped in text
        text = text.replace(shipped, ours)
    (path := system.folder / f"nginx-{port}.conf").write_text(text)
    command = [program("nginx"), "-p", system.folder, "-c", path, "-g", "daemon off;"]
    return system.track(Process(command, system.folder, f"nginx-{port}", port=port)).wait_ready()
