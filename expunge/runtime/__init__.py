"""What all three services share: mutual TLS, serving and calling, storage, keys and the clock."""
