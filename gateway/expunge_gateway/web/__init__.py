"""The gateway's routes, and what every call goes through on its way to one."""
