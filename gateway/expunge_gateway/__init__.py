"""The gateway: HTTP for applications, privacy-request tools and subjects. It is a client of the services."""
