"""The routes of served models."""

from typing import Annotated, Any

from fastapi import APIRouter, Path
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field, GetPydanticSchema
from pydantic_core import core_schema

from expunge import limits
from expunge.client import Checked
from expunge.vocabulary import ModelState
from expunge_gateway.records import Value
from expunge_gateway.tokens import Scope
from expunge_gateway.web.calls import LargeBody, TheGateway, parsed, takes, token_with

router = APIRouter(prefix="/v1/models", tags=["Predictions"], dependencies=[token_with(Scope.PREDICT)])


def _one_error(source: Any, handler: Any) -> core_schema.CoreSchema:
    message = "It must be a string, a number, true, false or null"
    return core_schema.custom_error_schema(handler(source), "cell", custom_error_message=message)


class Question(BaseModel):
    """Records by column, as in the table that was trained on. Give null for a missing value."""

    records: list[dict[str, Annotated[Value, GetPydanticSchema(_one_error)]]] = Field(
        min_length=1, max_length=limits.PREDICTION_ROWS
    )


class Answer(BaseModel):
    """What `expunge predict --json` prints. Each list but `classes` has an entry for each record."""

    model: str
    classes: list[str]
    predictions: list[str]
    scores: list[list[float]]
    probabilities: list[list[float]] | None = Field(default=None, description="A regression has none.")
    checked: Checked


class Column(BaseModel):
    """A key that each record must have."""

    name: str
    type: str
    description: str


class ServedModel(BaseModel):
    """A model that answers, and the columns that it takes."""

    name: str
    kind: str
    purpose: str
    version: int
    columns: list[Column]


class ServedModels(BaseModel):
    """Oldest first."""

    models: list[ServedModel]


@router.get("")
def list_models(gateway: TheGateway) -> ServedModels:
    """The models that are served. Scope: `predict`."""
    served = []
    for model in gateway.predictions.models().values():
        if model.state == ModelState.SERVING:
            spec, schema = model.spec, gateway.predictions.schema_of(model.spec)
            columns = [Column(name=c.name, type=c.type, description=c.describe()) for c in schema.columns]
            served.append(
                ServedModel(
                    name=spec.name,
                    kind=spec.kind,
                    purpose=spec.purpose,
                    version=model.version,
                    columns=columns,
                )
            )
    return ServedModels(models=served)


@router.post("/{model:path}/predict", response_model=Answer, openapi_extra=takes(Question))
async def predict(
    model: Annotated[str, Path(examples=["exact"])], body: LargeBody, gateway: TheGateway
) -> JSONResponse:
    """A model's answer for each record, after the auditor has checked it. Scope: `predict`."""
    return JSONResponse(await gateway.predictions.predict(model, parsed(Question, body).records))
