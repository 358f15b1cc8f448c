"""A conformance case, and the decorator that registers one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import get_type_hints

from expunge.vocabulary import Role
from expunge_sim.conformance.drivers.auditor import AuditorModel
from expunge_sim.conformance.drivers.controller import ControllerDriver
from expunge_sim.conformance.drivers.model import RemoteModel
from expunge_sim.conformance.drivers.processor import ProcessorModel
from expunge_sim.conformance.environment import Environment

CaseFunction = Callable[..., None]


@dataclass(frozen=True)
class Case:
    """One rule of the protocol, and a function that raises `Failed` if a party breaks it."""

    id: str
    rule: str
    """A section of a page under docs/, or an article of the GDPR."""
    title: str
    check: CaseFunction
    tags: tuple[str, ...] = ()
    settings: Mapping[str, object] = field(default_factory=dict)
    """Additions to `party.toml`. A case that has any gets a party of its own."""
    destructive: bool = False
    """Whether it leaves the party unfit for another case."""

    @property
    def role(self) -> Role:
        return Role(self.id.partition(".")[0])

    def run(self, env: Environment) -> None:
        """Call `check`, with an argument of each type that it asks for. Any model is already serving."""
        driver = cache(lambda: ControllerDriver(env))
        fixtures: dict[type, Callable[[], object]] = {
            Environment: lambda: env,
            ControllerDriver: driver,
            RemoteModel: lambda: driver().serving(),
            ProcessorModel: lambda: ProcessorModel(env).served(),
            AuditorModel: lambda: AuditorModel(env).sealed(),
        }
        wanted = get_type_hints(self.check)
        self.check(**{name: fixtures[wanted[name]]() for name in wanted if name != "return"})


class Cases(list[Case]):
    """One module's cases. Each is a decorated function, whose docstring is its title."""

    def __init__(self, *roles: Role) -> None:
        super().__init__()
        self._roles = roles

    def __call__(
        self, name: str, rule: str, *tags: str, destructive: bool = False, **settings: object
    ) -> Callable[[CaseFunction], CaseFunction]:
        def add(check: CaseFunction) -> CaseFunction:
            title = check.__doc__ or name
            for role in self._roles:
                self.append(Case(f"{role}.{name}", rule, title, check, tags, settings, destructive))
            return check

        return add
