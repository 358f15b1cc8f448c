"""What a party keeps on disk: a database, encrypted blobs, and small files."""
