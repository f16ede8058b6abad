"""The types of lower layers that the service takes, returns or raises."""

from sweeper.engine.approvals.decisions import Answered as Answered
from sweeper.state.approvals import Answer as Answer
from sweeper.state.approvals import Approval as Approval
from sweeper.state.approvals import Record as Record
from sweeper.state.attachments import Attached as Attached
from sweeper.state.database import StateDown as StateDown
from sweeper.state.deliveries import Arrival as Arrival
from sweeper.state.deliveries import Delivery as Delivery
from sweeper.state.incidents import Incident as Incident
from sweeper.state.notifications import Account as Account
from sweeper.state.overview import JobStatus as JobStatus
from sweeper.state.overview import Overview as Overview
from sweeper.state.runs import Outcome as Outcome
from sweeper.state.runs import Run as Run
from sweeper.state.trees import Node as Node
from sweeper.state.trees import Tree as Tree
from sweeper.toolkit.findings import Finding as Finding
