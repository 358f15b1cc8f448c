"""The routes of the report, and of its register of requests."""

from fastapi import APIRouter, Response

from expunge_gateway.service import Gateway
from expunge_gateway.tokens import Scope
from expunge_gateway.web.calls import TheGateway, gives, token_with
from expunge_gateway.web.subjects import html
from expunge_operator.report.page import folder_report
from expunge_operator.report.reading import Overview, read_folder_overview
from expunge_operator.report.register import register_csv

router = APIRouter(
    prefix="/v1",
    tags=["The report"],
    dependencies=[token_with(Scope.REPORT)],
    default_response_class=Response,
)


@router.get("/report", responses=gives("text/html", "One page, which loads nothing else"))
def report(gateway: TheGateway) -> Response:
    """The report with its register, from the controller's and the auditor's records. Scope: `report`."""
    return html(folder_report(gateway.connections.folder, _overview(gateway)))


@router.get("/register.csv", responses=gives("text/csv", "A row for each request"))
def register(gateway: TheGateway) -> Response:
    """The register of requests. Scope: `report`."""
    return Response(register_csv(_overview(gateway)), media_type="text/csv")


def _overview(gateway: Gateway) -> Overview:
    with gateway.connections.by_id() as client:
        return read_folder_overview(client)
