"""Cache images: pack, describe, choose from and unpack them."""
