"""A conformance case, and the decorator that registers one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from expunge.vocabulary import Role
from expunge_sim.conformance.environment import Environment

CaseFunction = Callable[[Environment], None]


@dataclass(frozen=True)
class Case:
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
            self.extend(
                Case(f"{r}.{name}", rule, title, check, tags, settings, destructive) for r in self._roles
            )
            return check

        return add
