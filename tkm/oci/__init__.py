"""OCI images: references, registries, layouts on disk, layers and signatures."""
