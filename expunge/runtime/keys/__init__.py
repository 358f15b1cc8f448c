"""Keys and TLS certificates: who a caller is, the certificate authority, and how a host gets certified."""
