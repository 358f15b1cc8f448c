"""A conformance case, and the decorator that registers one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from expunge.vocabulary import Role
from expunge_sim.conformance.rig import Rig

Check = Callable[[Rig], None]


@dataclass(frozen=True)
class Case:
    id: str
    rule: str
    """A section of a page under docs/, or an article of the GDPR."""
    title: str
    check: Check
    tags: tuple[str, ...] = ()
    settings: Mapping[str, object] = field(default_factory=dict)
    """Additions to `party.toml`. A case that has any gets a party of its own."""
    spoils: bool = False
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
        self, name: str, rule: str, *tags: str, spoils: bool = False, **settings: object
    ) -> Callable[[Check], Check]:
        def add(check: Check) -> Check:
            title = check.__doc__ or name
            self.extend(Case(f"{r}.{name}", rule, title, check, tags, settings, spoils) for r in self._roles)
            return check

        return add
