"""The protocol's messages, which share one namespace. `make stubs` generates the modules from protos/."""

# ruff: noqa: F403
from expunge.v1.answers_pb2 import *
from expunge.v1.auditor_pb2 import *
from expunge.v1.controller_pb2 import *
from expunge.v1.custody_pb2 import *
from expunge.v1.data_pb2 import *
from expunge.v1.escrow_pb2 import *
from expunge.v1.processor_pb2 import *
from expunge.v1.recovery_pb2 import *
from expunge.v1.statements_pb2 import *
