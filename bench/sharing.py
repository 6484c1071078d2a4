"""`image` beside podman, and a pull from the shared cache beside a downloaded tar.gz.

It needs root, podman, umoci, docker-registry and curl.
"""

import json
import socket
import subprocess
import time

from measure import DEBIAN, Benchmark, Row, Setup, answer, peak_megabytes, remove, run, seconds


def images(setup: Setup) -> None:
    gfxforge, cache, folder = setup
    for profile in ["devel", "runtime"]:
        file, layout, bundle, storage = (folder / name for name in ["image.tar", "layout", "bundle", "podman"])
        ours = ["image", *DEBIAN, "--cache", str(cache), "--profile", profile, "--output", str(file)]
        size = answer(gfxforge, *ours)["size"]
        remove(layout, bundle)
        layout.mkdir()
        run("tar", "-xf", file, "-C", layout)
        run("umoci", "unpack", "--image", f"{layout}:{profile}", bundle)
        (bundle / "Containerfile").write_text("FROM scratch\nCOPY rootfs/ /\n")
        podman = ["podman", "--root", str(storage / "root"), "--runroot", str(storage / "run"), "--runtime", "runc"]

        def forget_layers() -> None:
            remove(cache / "v1/layers")
            file.unlink(missing_ok=True)

        def forget_image() -> None:
            run(*podman, "rmi", "--all", "--force")
            (folder / "peer.tar").unlink(missing_ok=True)

        def peer() -> None:
            run(*podman, "build", "--network=none", "--tag", "peer", bundle)
            run(*podman, "save", "--output", folder / "peer.tar", "peer")

        Row(f"image, {profile}", seconds(lambda: run(gfxforge, *ours), forget_layers), seconds(peer, forget_image)).show()
        Row(f"image, {profile}, nothing changed", seconds(lambda: run(gfxforge, *ours))).show()
        Row(f"image, {profile}, only the file is gone", seconds(lambda: run(gfxforge, *ours), file.unlink)).show()
        forget_image()
        forget_layers()
        print(f"  {size / 1e6:.0f} MB compressed; peak memory {peak_megabytes(gfxforge, *ours)} MB")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def pulls(setup: Setup) -> None:
    gfxforge, cache, folder = setup
    empty, unpacked, served = folder / "empty", folder / "unpacked", folder / "served"
    remove(served)
    served.mkdir()
    registry, web = free_port(), free_port()
    storage = {"filesystem": {"rootdirectory": str(served / "registry")}}
    (served / "config.yml").write_text(json.dumps({"version": "0.1", "http": {"addr": f"127.0.0.1:{registry}"}, "storage": storage}))
    commands = [["docker-registry", "serve", "config.yml"], ["python3", "-m", "http.server", "--bind", "127.0.0.1", str(web)]]
    servers = [subprocess.Popen(words, cwd=served, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for words in commands]
    try:
        root = answer(gfxforge, "build", *DEBIAN, "--cache", cache)["prefix"]
        run("tar", "-czf", served / "rocm.tar.gz", "-C", root, ".")
        time.sleep(1)
        remote = [*DEBIAN, "--remote", f"http://127.0.0.1:{registry}/team/cache"]
        Row("push to an empty registry", seconds(lambda: run(gfxforge, "cache", "push", *remote, "--cache", cache), runs=1)).show()
        ours = ["build", *remote, "--cache", str(empty)]
        peer = f'mkdir "$0" && curl -sS http://127.0.0.1:{web}/rocm.tar.gz | tar -xz -C "$0"'
        Row(
            "build, with an empty cache and a warm remote",
            seconds(lambda: run(gfxforge, *ours), lambda: remove(empty), runs=5),
            seconds(lambda: run("sh", "-ec", peer, unpacked), lambda: remove(unpacked), runs=5),
        ).show()
        remove(empty)
        print(f"  peak memory {peak_megabytes(gfxforge, *ours)} MB; the cache has {sorted(path.name for path in empty.iterdir())}")
    finally:
        for server in servers:
            server.kill()


ROWS: dict[str, Benchmark] = {"images": images, "pulls": pulls}
