import shutil

from multi import Fleet


def test_variables_are_encrypted_at_rest_and_a_snapshot_needs_the_key(agents):
    fleet = Fleet(agents)
    fleet.api.put("/v1/var/db", {"Items": {"password": "swordfish"}})
    snapshot = fleet.api.request("GET", "/v1/operator/snapshot").body
    fleet.server.stop()
    data, kept = fleet.server.folder / "data", fleet.server.folder / "kept"
    assert not any(b"swordfish" in each.read_bytes() for each in data.rglob("*") if each.is_file())

    data.rename(kept)
    fleet.server.start().wait_healthy()
    refused, [key] = fleet.api.request("PUT", "/v1/operator/snapshot", snapshot), (kept / "server/keys").iterdir()
    assert (refused.status, key.name in refused.text, '"db"' in refused.text) == (400, True, True)
    assert fleet.api.get("/v1/vars") == []
    fleet.api.put("/v1/operator/snapshot", snapshot, force="true")
    reply = fleet.api.request("GET", "/v1/var/db")
    assert (reply.status, "server/keys" in reply.text) == (503, True)

    shutil.copytree(kept / "server/keys", data / "server/keys", dirs_exist_ok=True)
    fleet.restart_server()
    assert fleet.api.get("/v1/var/db")["Items"] == {"password": "swordfish"}
