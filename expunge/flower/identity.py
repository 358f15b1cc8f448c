"""The ids that Flower stamps on each message. Importing this sets them, which takes a private name."""

from flwr.supercore.task_identity import TaskIdentity

# Our own calls say which training a message belongs to.
RUN_ID = LEAD_NODE = 1
FIRST_SITE_NODE = 2
TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = RUN_ID, LEAD_NODE, RUN_ID
