"""The gRPC services that the kubelet calls. `nox -s generate` makes the *_pb2 files from the .proto ones."""
