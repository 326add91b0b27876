"""The topics that this process serves, and the one gate that acquires them."""
