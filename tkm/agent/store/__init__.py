"""The node's directory of unpacked trees."""
