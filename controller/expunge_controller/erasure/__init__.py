"""One erasure request, in order: requests, admission, envelopes, model_changes, closing."""
