"""TKM's shipped image and manifests, on real nodes. `make e2e` runs it."""
