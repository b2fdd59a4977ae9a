"""Writes kubeconfigs that reach the API server at another URL, such as a fault proxy's."""

import json


def kubeconfig_via(control_plane, path, server=None, user=None):
    config = json.loads(control_plane.kubeconfig.read_text())
    if server:
        config["clusters"][0]["cluster"] = {"server": server}
    if user is not None:
        config["users"][0]["user"] = user
    path.write_text(json.dumps(config))
    return path


def admin_token(control_plane):
    return json.loads(control_plane.kubeconfig.read_text())["users"][0]["user"]["token"]
