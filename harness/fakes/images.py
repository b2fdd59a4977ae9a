"""Builds OCI images without TKM's code, to imitate the images that other tools make."""

import gzip
import io
import json
import tarfile
from pathlib import Path

from tkm.oci.compression import zstd
from tkm.oci.manifests import CONFIG, INDEX, MANIFEST, digest_of

CODECS = {"": bytes, "+gzip": gzip.compress, "+zstd": zstd.compress}


def files_in(directory, prefix):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {f"{prefix}/{path.relative_to(directory)}": path.read_bytes() for path in paths}


def tar_of(files):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for name, content in files.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            tar.addfile(header, io.BytesIO(content))
    return archive.getvalue()


class HandMadeLayout:
    def __init__(self, path):
        self.path = Path(path)
        (self.path / "blobs/sha256").mkdir(parents=True)
        (self.path / "oci-layout").write_text('{"imageLayoutVersion":"1.0.0"}')

    def blob(self, media_type, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        (self.path / "blobs" / digest_of(content).replace(":", "/")).write_bytes(content)
        return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}

    def image(self, labels, *layers):
        """Writes an image. Each of `layers` is a pair of a codec and the layer's files."""
        tars = [(codec, tar_of(files)) for codec, files in layers]
        rootfs = {"type": "layers", "diff_ids": [digest_of(tar) for _, tar in tars]}
        config = self.blob(
            CONFIG, {"os": "linux", "architecture": "amd64", "config": {"Labels": labels}, "rootfs": rootfs}
        )
        blobs = [self.blob(f"application/vnd.oci.image.layer.v1.tar{codec}", CODECS[codec](tar)) for codec, tar in tars]
        return self.blob(MANIFEST, {"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": blobs})

    def index(self, *manifests):
        return self.blob(INDEX, {"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests})

    def tag(self, manifest):
        """Lists `manifest` in the layout's index, and returns the image reference."""
        (self.path / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [manifest]}))
        return f"oci:{self.path}"


def mcv_labels(kind, backend="cuda", arch="sm_75"):
    return {
        f"cache.{kind}.image/summary": json.dumps({"targets": [{"backend": backend, "arch": arch, "warp_size": 32}]})
    }
